import { get } from "./api.js";
import { toFlow } from "./format.js";
import { html } from "./html.js";
import { Due, Empty, Key } from "./parts.js";
import { ModuleChips, toFirstHaving } from "./queue.js";
import { Steady } from "./steady.js";

export const timers = {
  title: "Timers",
  redirect: toFirstHaving("timers"),
  load: ({ client }, signal) => client && get("timers", { client }, signal),
  View: Timers,
};

const None = ({ title }) => html`<${Empty} title=${title}>An event that is published with bus.Timer shows here until it is due, cancelled or replaced.<//>`;

function Timers({ status, query, data }) {
  const { client } = query;
  if (!client) return html`<${None} title="No pending timers" />`;
  return html`
    <div class="bar"><${ModuleChips} view="timers" status=${status} client=${client} /></div>
    <section class="card" id="timers">
      <h2 class="heading">Pending timers, the next first</h2>
      <${Steady} class="rows" items=${data.timers} keyOf=${(t) => `${t.topic} ${t.name} ${t.id}`}>${(timer, gone) => html`
        <li class="label ${gone ? "gone" : ""}">
          <a href=${toFlow(timer)}>${timer.topic}</a>
          <${Key}>${timer.name}<//>
          ${timer.key && timer.key !== timer.name && html`<span class="muted">key</span><${Key}>${timer.key}<//>`}
          <span class="muted end">${gone ? "no longer listed" : html`<${Due} at=${timer.due} now=${status.time} />`}</span>
        </li>`}
      <//>
      ${data.more && html`<p class="caption">These are the next ${data.timers.length}.</p>`}
    </section>
    ${data.timers.length === 0 && html`<${None} title="${client} has no pending timers" />`}`;
}
