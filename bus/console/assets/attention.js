import { to } from "./format.js";
import { html } from "./html.js";
import { describeProblem } from "./labels.js";
import { Badge, ErrorText, ModuleLink } from "./parts.js";
import { Folded } from "./steady.js";

// Each problem of these clients, the grave ones first.
export function problemsOf(clients) {
  const rows = clients.flatMap((client) => client.problems.map((name) => ({ name, client, ...describeProblem(name, client) })));
  return rows.sort((a, b) => (b.tone === "bad") - (a.tone === "bad"));
}

export const Problems = ({ problems, memory, remember }) => html`
  <${Folded} class="attention" aria-label="Needs attention" items=${problems} keyOf=${(p) => `${p.client.name} ${p.name}`} noun="problem" memory=${memory} remember=${remember}>
    ${(row, gone) => html`<${Problem} ...${row} gone=${gone} />`}
  <//>`;

function Problem({ name, client, tone, label, explanation, gone }) {
  const { error, view } = evidence(name, client);
  return html`
    <li class=${gone ? "gone" : ""}>
      <strong><${ModuleLink} name=${client.name} /></strong>
      <span><${Badge} tone=${gone ? "plain" : tone} label=${gone ? "over" : label} /></span>
      <div class="why">
        <span>${explanation} ${view && html`<a href=${to(view, { client: client.name })}>See them</a>`}</span>
        <${ErrorText} error=${error} />
      </div>
    </li>`;
}

// The error behind a problem, and the view that lists its events.
function evidence(name, client) {
  if (name === "dead-letters") return { error: client.deadError, view: "dead" };
  if (name === "failing") return { error: client.error, view: client.waiting > 0 && "waiting" };
  return {};
}
