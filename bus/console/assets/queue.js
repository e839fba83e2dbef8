// What the views of one module's dead letters, waiting events and timers share.
// Each of them has the name of the client's counter for what it lists.

import { count, to } from "./format.js";
import { html } from "./html.js";
import { Steady } from "./steady.js";

// An address without a module leads to the first that has any. From then on it names
// that module, so the view does not turn to another's events when these are gone.
export const toFirstHaving = (view) => (query, status) => {
  const first = !query.client && status.clients.find((c) => c[view] > 0);
  return first && to(view, { ...query, client: first.name });
};

export const ModuleChips = ({ view, status, client }) => html`
  <${Steady} tag="nav" class="chips" aria-label="Modules" items=${status.clients.filter((c) => c[view] > 0 || c.name === client)} keyOf=${(c) => c.name}>
    ${(c, gone) => html`<a href=${to(view, { client: c.name })} aria-current=${c.name === client}>${c.name} <b>${gone ? 0 : count(c[view])}</b></a>`}
  <//>`;

export const ReadOnly = () => html`<span class="muted">To act here, the app must set AllowChanges.</span>`;

export const Pages = ({ view, query, next }) => html`
  <nav class="actions" aria-label="Pages">
    ${query.after && html`<a href=${to(view, { ...query, after: undefined })}>← First page</a>`}
    ${next && html`<a id="next" href=${to(view, { ...query, after: next })}>Next page →</a>`}
  </nav>`;

// A module's events, with Actions on each and on those that are selected. Its child draws
// an event's { label, body }. Without change, it only lists them.
export function Selectable({ title, client, events, keyOf, listKey, Actions, change, memory, remember, children: draw }) {
  const { selected = new Set() } = memory;
  const chosen = events.filter((e) => selected.has(keyOf(e)));
  const select = (some) => remember({ selected: new Set(some.map(keyOf)) });
  const toggle = (event) => select(chosen.includes(event) ? chosen.filter((e) => e !== event) : [...chosen, event]);
  // An ID stands for every event that has it, and bus.WithID can give one to several.
  const actionsOn = (some) => {
    const ids = [...new Set(some.map((e) => e.id))];
    return html`<${Actions} body=${{ client, ids }} count=${events.filter((e) => ids.includes(e.id)).length} change=${change} />`;
  };
  const all = chosen.length > 0 && chosen.length === events.length;
  return html`
    <section class="card selectable">
      <div class="heading" id="selection">
        ${change && html`<input type="checkbox" aria-label="Select all on this page" checked=${all} indeterminate=${chosen.length > 0 && !all} onChange=${() => select(all ? [] : events)} />`}
        <h2>${chosen.length > 0 ? `${count(chosen.length)} selected` : title}</h2>
        ${change && actionsOn(chosen)}
      </div>
      <${Steady} class="rows" key=${listKey} items=${events} keyOf=${keyOf}>${(event, gone) => {
        const { label, body } = draw(event, gone);
        return html`
          <li class="item ${gone ? "gone" : ""}">
            ${change && html`<input type="checkbox" aria-label="Select ${event.topic} ${event.key}" checked=${chosen.includes(event)} onChange=${() => toggle(event)} />`}
            <span class="label">${label}</span>
            ${change && actionsOn(gone ? [] : [event])}
            <div class="body">${body}</div>
          </li>`;
      }}<//>
    </section>`;
}
