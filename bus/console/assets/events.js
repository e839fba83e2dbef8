import { get } from "./api.js";
import { html } from "./html.js";
import { toFlow } from "./format.js";
import { Badge, Empty, Time, state } from "./parts.js";

// Rows must not move from under the pointer or the focus.
const inUse = () => document.querySelector("#events tbody:is(:hover, :focus-within)") !== null;

export const events = {
  title: "Events",
  load: ({ q = "" }, status, shown) => (shown && inUse() ? shown : get("events", { q })),
  View: Events,
};

function Events({ status, query, data }) {
  const reach = status.durable ? "the store's latest events" : "the latest events of this run";
  if (data.events.length === 0) {
    return query.q?.trim()
      ? html`<${Empty} title="No event matches “${query.q}”">Try part of a key or a topic, or 8 or more characters of an ID. The search covers ${reach} and the dead letters.<//>`
      : html`<${Empty} title="No events yet">Events show here as soon as a module publishes one.<//>`;
  }
  return html`
    <section class="card scrolls">
      <table id="events">
        <thead><tr><th>Published</th><th>Topic</th><th>Key</th><th>From</th><th>Subscribers</th></tr></thead>
        <tbody>${data.events.map((e) => html`
          <tr key=${e.id}>
            <td class="muted"><${Time} at=${e.publishedAt} /></td>
            <td><a href=${toFlow(e)}>${e.topic}</a></td>
            <td><code class="clamped">${e.key}</code></td>
            <td>${e.source}</td>
            <td>${e.deliveries.map((d) => html`<${Delivery} ...${d} />`)}${e.deliveries.length === 0 && html`<span class="muted">none</span>`}</td>
          </tr>`)}
        </tbody>
      </table>
    </section>
    <p class="muted">
      ${data.more && `These are the ${query.q ? "best" : "latest"} ${data.events.length}; search to find others. `}
      ${data.partial && "The store holds more than the search covers. "}
      The list holds still while you point at it or move through it.
    </p>`;
}

function Delivery({ client, state: name }) {
  const { tone, label, explanation } = state(name);
  return html`<${Badge} tone=${tone} explanation=${explanation} label=${name === "handled" ? `${client} ✓` : `${client}: ${label}`} />`;
}
