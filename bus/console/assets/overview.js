import { Problems, problemsOf } from "./attention.js";
import { Pause } from "./buttons.js";
import { figure, figures, figuresNote } from "./figures.js";
import { plural, toModule } from "./format.js";
import { Graph } from "./graph.js";
import { html } from "./html.js";
import { conditions } from "./labels.js";
import { Badge, Empty, ModuleLink } from "./parts.js";
import { topicNames, wholeApp } from "./wiring.js";

export const overview = { title: "Overview", redirect: ({ client }) => client && toModule(client), View: Overview };

function Overview({ status, memory, remember, change }) {
  const { clients } = status;
  if (clients.length === 0) {
    return html`<${Empty} title="This bus has no modules yet">Each module or client shows here once the app registers it.<//>`;
  }
  const problems = problemsOf(clients);
  return html`
    <section class="card">
      <h2 class="heading">${problems.length > 0 ? `${plural(problems.length, "problem")} to look at` : html`<span class="calm">Nothing needs attention</span>`}</h2>
      <${Problems} problems=${problems} memory=${memory} remember=${remember} />
    </section>
    <section class="card">
      <table id="clients">
        <thead><tr>
          <th class="module-name">Module</th><th>State</th>
          ${figures.map(({ name, wide }) => html`<th class="number ${wide ? "wide" : ""}">${name}</th>`)}
        </tr></thead>
        <tbody>${clients.map((client) => html`<${Row} key=${client.name} client=${client} change=${change} />`)}</tbody>
      </table>
      <p class="caption">${figuresNote}</p>
    </section>
    <${Graph} title="${plural(clients.length, "module")} and ${plural(topicNames(clients).length, "topic")}" wiring=${wholeApp(clients)} status=${status} memory=${memory} />`;
}

const Row = ({ client, change }) => html`
  <tr data-client=${client.name}>
    <th scope="row"><div><${ModuleLink} name=${client.name} />${change && html`<${Pause} client=${client} change=${change} />`}</div></th>
    <td class="conditions">${conditions(client).map((condition) => html`<${Badge} ...${condition} />`)}</td>
    ${figures.map((kind) => {
      const { isBlank, shown } = figure(kind, client);
      return html`<td class="number ${isBlank ? "blank" : ""}" data-label=${kind.name}>${shown}</td>`;
    })}
  </tr>`;
