import { get } from "./api.js";
import { toFlow } from "./format.js";
import { html } from "./html.js";
import { describeState } from "./labels.js";
import { outcomeDetails, presentError } from "./outcome.js";
import { Badge, Covered, Empty, ErrorText, Key, Time } from "./parts.js";
import { Steady } from "./steady.js";

export const events = { title: "Events", load: ({ q }, signal) => get("events", { q }, signal), View: Events };

function Events({ status, query, data }) {
  const searched = Boolean(query.q?.trim());
  if (data.events.length === 0) {
    return html`
      <${Covered} ...${data} />
      ${searched
        ? html`<${Empty} title="No event matches “${query.q}”">Try a whole key or ID, part of a key or a topic, or 8 or more characters of an ID.<//>`
        : html`<${Empty} title="No events yet">Events show here as soon as a module publishes one.<//>`}`;
  }
  return html`
    <${Covered} ...${data} />
    <section class="card">
      <table id="events">
        <thead><tr><th class="when">Published</th><th>Topic</th><th>Key</th><th class="source">From</th><th class="outcomes">Subscribers</th></tr></thead>
        <${Steady} tag="tbody" key=${query.q} items=${data.events} keyOf=${(e) => e.id} frozen=${!searched}>
          ${(event, gone) => html`<${Row} event=${event} gone=${gone} now=${status.time} />`}
        <//>
      </table>
      <p class="caption">
        ${data.more && `These are the ${searched ? "best" : "latest"} ${data.events.length}; search to find others. `}
        The list holds still while you point at it or move through it, and fades outcomes that may have changed since.
      </p>
    </section>`;
}

// A row that is held after it has left the answer is no longer updated, which matters unless all have handled it.
function Row({ event, gone, now }) {
  const outdated = gone && event.deliveries.some((d) => d.state !== "handled");
  const plain = event.deliveries.filter((d) => !presentError(d));
  return html`
    <tr>
      <td class="when muted"><${Time} at=${event.publishedAt} /></td>
      <td class="topic-name"><a href=${toFlow(event)}>${event.topic}</a></td>
      <td><${Key}>${event.key}<//></td>
      <td class="source">${event.source}</td>
      <td class="outcomes ${outdated ? "outdated" : ""}">
        ${plain.map((delivery) => html`<${Outcome} ...${delivery} />`)}
        ${event.deliveries.filter(presentError).map((delivery) => html`
          <div key=${delivery.client}>
            <${Outcome} ...${delivery} /><span class="muted small">${outcomeDetails(event, delivery, now)}</span>
            <${ErrorText} error=${delivery.error} />
          </div>`)}
        ${event.deliveries.length === 0 && html`<span class="muted">none</span>`}
      </td>
    </tr>`;
}

function Outcome({ client, state }) {
  const { tone, label, explanation } = describeState(state);
  return html`<${Badge} tone=${tone} explanation=${explanation} label=${state === "handled" ? `${client} ✓` : `${client}: ${label}`} />`;
}
