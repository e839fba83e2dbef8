import { get } from "./api.js";
import { Delivery } from "./delivery.js";
import { duration, instant, plural, toFlow } from "./format.js";
import { html } from "./html.js";
import { Content, Covered, Empty, Key, ModuleLink, Time, TopicLink } from "./parts.js";

export const flow = { title: "Flow", tab: "events", load: ({ id, event }, signal) => get("flow", { id, event }, signal), View: Flow };

const maxIndent = 16;

// The tree's rows in reading order: an event, each of its subscribers, and
// under each subscriber what its handler published.
function rows(events) {
  const known = new Set(events.map((e) => e.id));
  const left = new Set(events.toSorted((a, b) => instant(a.publishedAt) - instant(b.publishedAt)));
  const all = [];
  function visit(event, depth) {
    if (!left.has(event)) return;
    left.delete(event);
    all.push({ event, depth });
    const effects = [...left].filter((e) => e.cause === event.id);
    for (const delivery of event.deliveries) {
      all.push({ event, delivery, depth: depth + 1 });
      for (const e of effects) if (e.source === delivery.client) visit(e, depth + 2);
    }
    for (const e of effects) visit(e, depth + 1);
  }
  for (const e of left) if (!known.has(e.cause)) visit(e, 0);
  for (const e of left) visit(e, 0); // chosen IDs can make causes run in a circle
  return all;
}

function Flow({ status, query, data, change }) {
  const { events } = data;
  if (events.length === 0) {
    return html`
      <${Covered} ...${data} />
      <${Empty} title="This flow was not found">Its events may no longer be kept, or its address may be wrong.<//>`;
  }
  const chosen = events[0];
  const times = events.flatMap((e) => [e.publishedAt, ...e.deliveries.flatMap((d) => d.attempts?.map((a) => a.end) ?? [])]).map(instant);
  const start = times.reduce((a, b) => Math.min(a, b));
  const span = Math.max(0.01, times.reduce((a, b) => Math.max(a, b)) - start);
  const place = (time) => (100 * (instant(time) - start)) / span;
  const tree = rows(events);
  return html`
    <${Covered} ...${data} />
    <section class="card flow">
      <div class="row axis">
        <span>${plural(events.length, "event")} in this flow, from <${Time} at=${new Date(start).toISOString()} /></span>
        <span class="scale"><span>0</span><span>${duration(span / 2)}</span><span>${duration(span)}</span></span>
      </div>
      <ol class="tree">${tree.map(({ event, delivery, depth }) => html`
        <li key="${event.id} ${delivery?.client}" style=${{ "--depth": Math.min(depth, maxIndent) }} class=${!delivery && event === chosen ? "chosen" : ""}>
          ${delivery
            ? html`<${Delivery} event=${event} delivery=${delivery} place=${place} now=${status.time} change=${change} />`
            : html`<${Publication} event=${event} place=${place} chosen=${event === chosen} />`}
        </li>`)}
      </ol>
    </section>
    ${tree[0].event.cause && html`<p class="muted">Earlier events of this flow were not found.</p>`}
    ${query.event && query.event !== chosen.id && html`<p class="muted">The event that you chose was not found.</p>`}
    ${data.more && html`<p class="muted">The flow goes on; only its first ${events.length} events are shown.</p>`}
    <section class="card padded columns">
      <div>
        <h2><${TopicLink} name=${chosen.topic} /></h2>
        <dl>
          <dt>Key</dt><dd><code>${chosen.key}</code></dd>
          <dt>ID</dt><dd><code>${chosen.id}</code></dd>
          <dt>Published</dt><dd><${Time} at=${chosen.publishedAt} /> by <${ModuleLink} name=${chosen.source} /></dd>
          ${chosen.cause && html`<dt>Cause</dt><dd><a href=${toFlow({ flow: chosen.flow, id: chosen.cause })}><code>${chosen.cause}</code></a></dd>`}
        </dl>
      </div>
      <div><${Content} ...${chosen} /></div>
    </section>`;
}

const Publication = ({ event, place, chosen }) => html`
  <div class="row">
    <span class="label">
      <a href=${toFlow(event)} aria-current=${chosen}>${event.topic}</a>
      <${Key}>${event.key}<//>
      <span class="muted">from ${event.source}${event.deliveries.length === 0 && ", to no subscriber"}</span>
    </span>
    <span class="track"><i class="published" style=${{ left: `${place(event.publishedAt)}%` }} title=${event.publishedAt} /></span>
  </div>`;
