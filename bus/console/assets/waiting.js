import { get } from "./api.js";
import { Action, WaitingActions } from "./buttons.js";
import { plural, to } from "./format.js";
import { html } from "./html.js";
import { Due, Empty, ErrorText, Key } from "./parts.js";
import { ModuleChips, Pages, ReadOnly, Selectable, toFirstHaving } from "./queue.js";

export const waiting = {
  title: "Waiting events",
  redirect: toFirstHaving("waiting"),
  load: ({ client, after }, signal) => client && get("waiting", { client, after }, signal),
  View: Waiting,
};

const None = ({ title }) => html`<${Empty} title=${title}>An event waits here between a failed attempt and the next. Later events of its key wait behind it.<//>`;

// There is no button to give up all: it would take events that failed after the question was asked.
function Waiting({ status, query, data, memory, remember, change }) {
  const { client } = query;
  if (!client) return html`<${None} title="No waiting events" />`;
  const total = status.clients.find((c) => c.name === client)?.waiting ?? 0;
  return html`
    <div class="bar">
      <${ModuleChips} view="waiting" status=${status} client=${client} />
      ${change
        ? html`<${Action} kind="retry-all" disabled=${total === 0} run=${() => change("retry", { client, all: true }, total)}>Retry all now<//>`
        : html`<${ReadOnly} />`}
    </div>
    <${Selectable} title="Waiting for another attempt" client=${client} events=${data.events} keyOf=${(e) => `${e.id} ${e.publishedAt}`}
      listKey=${query.after} Actions=${WaitingActions} change=${change} memory=${memory} remember=${remember}>
      ${(event, gone) => describe(event, gone, status.time)}
    <//>
    ${total === 0 && data.events.length === 0 && html`<${None} title="${client} has no waiting events" />`}
    <${Pages} view="waiting" query=${query} next=${data.next} />`;
}

// A waiting event does not name its flow, so its link searches for its ID.
const describe = (event, gone, now) => ({
  label: html`
    <a href=${to("events", { q: event.id })}>${event.topic}</a>
    <${Key}>${event.key}<//>
    <span class="muted">${gone ? "no longer listed" : html`${plural(event.attempts, "attempt")}, next at <${Due} at=${event.retryAt} now=${now} />`}</span>`,
  body: html`<${ErrorText} error=${event.error} />`,
});
