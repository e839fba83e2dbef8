import { html } from "./html.js";
import { count, duration, to } from "./format.js";
import { ModuleGraph } from "./graph.js";
import { Badge, Empty, problem } from "./parts.js";

export const overview = { title: "Overview", load: () => ({}), View: Overview };

const ok = { tone: "good", label: "ok" };
const off = { tone: "plain", label: "off", explanation: "It is switched off. It gets no events, and its backlog and dead letters wait until it is on." };

function Overview({ status, rates, query, change }) {
  const { clients } = status;
  if (clients.length === 0) {
    return html`<${Empty} title="This bus has no modules yet">Each module or client shows here once the app registers it.<//>`;
  }
  const chosen = clients.find((c) => c.name === query.client);
  const pause = (client) => status.allowChanges && html`<${Pause} client=${client} change=${change} />`;
  return html`
    <${Attention} clients=${clients} />
    <section class="card">
      <${ModuleGraph} clients=${clients} rates=${rates} chosen=${chosen} />
      <p class="caption">${chosen ? html`<${Wiring} client=${chosen} />` : "Choose a module to see its topics and neighbours. Rates are those of this process."}</p>
    </section>
    <section class="card scrolls">
      <table id="clients">
        <thead><tr>
          <th>Module</th><th>State</th>
          ${["Rate", "Backlog", "Oldest", "Dead", "Handled", "Retried", "Dropped"].map((name) => html`<th class="number">${name}</th>`)}
          <td />
        </tr></thead>
        <tbody>${clients.map((c) => html`
          <tr key=${c.name} data-client=${c.name}>
            <th scope="row">${c.name}</th>
            <td>${c.problems.map((p) => html`<${Badge} ...${problem(p, c)} />`)}${c.problems.length === 0 && html`<${Badge} ...${c.off ? off : ok} />`}</td>
            <td class="number">${rates.of(c)}</td>
            <${Count} n=${c.backlog} />
            <td class="number">${c.backlog > 0 ? duration(c.oldestSeconds * 1000) : html`<span class="muted">–</span>`}</td>
            ${c.dead > 0 ? html`<td class="number"><a href=${to("dead", { client: c.name })}>${count(c.dead)}</a></td>` : html`<${Count} n=${0} />`}
            <${Count} n=${c.handled} /><${Count} n=${c.retried} /><${Count} n=${c.dropped} />
            <td class="number">${pause(c)}</td>
          </tr>`)}
        </tbody>
      </table>
    </section>`;
}

const Count = ({ n }) => html`<td class="number ${n === 0 ? "muted" : ""}">${count(n)}</td>`;

function Pause({ client, change }) {
  const paused = client.problems.includes("paused");
  const [action, label] = paused ? ["resume", "Resume"] : ["pause", "Pause"];
  const receives = paused || client.subscribes.length > 0 || client.publishes.length === 0;
  return receives && html`
    <button class="${action} ${paused ? "primary" : ""}" aria-label="${label} ${client.name}" onClick=${() => change(action, { client: client.name })}>${label}</button>`;
}

function Attention({ clients }) {
  const rows = clients.flatMap((c) => c.problems.map((name) => ({ name, client: c.name, ...problem(name, c) })));
  rows.sort((a, b) => (b.tone === "bad") - (a.tone === "bad"));
  return rows.length > 0 && html`
    <ul class="card attention" aria-label="Needs attention">${rows.map((row) => html`
      <li key="${row.client} ${row.name}">
        <strong>${row.client}</strong>
        <span><${Badge} tone=${row.tone} label=${row.label} /></span>
        <span class="clamped">${row.explanation} ${row.name === "dead-letters" && html`<a href=${to("dead", { client: row.client })}>See why</a>`}</span>
      </li>`)}
    </ul>`;
}

function Wiring({ client }) {
  const list = (topics) => topics.length === 0 ? "nothing" : topics.map((topic, i) => html`
    ${i > 0 && ", "}${topic === "*" ? "all topics" : html`<a href=${to("events", { q: topic })}>${topic}</a>`}`);
  return html`<strong>${client.name}</strong> subscribes to ${list(client.subscribes)}, and publishes ${list(client.publishes)}.`;
}
