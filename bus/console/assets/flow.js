import { get } from "./api.js";
import { html } from "./html.js";
import { duration, instant, plural, toFlow } from "./format.js";
import { Badge, Content, Empty, Remedies, Stack, Text, Time, state } from "./parts.js";

export const flow = { title: "Flow", tab: "events", load: ({ id = "", event = "" }) => get("flow", { id, event }), View: Flow };

const maxIndent = 16;

// The tree's rows in reading order: an event, each of its subscribers, and
// under each subscriber what its handler published.
function rows(events) {
  const known = new Set(events.map((e) => e.id));
  const left = new Set(events.toSorted((a, b) => instant(a.publishedAt) - instant(b.publishedAt)));
  const all = [];
  function visit(event, depth) {
    if (!left.delete(event)) return;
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
    return html`<${Empty} title="This flow is no longer known">Its events have left the history, and none of them is a dead letter.<//>`;
  }
  const chosen = events[0];
  const times = events.flatMap((e) => [e.publishedAt, ...e.deliveries.flatMap((d) => d.attempts?.map((a) => a.end) ?? [])]).map(instant);
  const start = times.reduce((a, b) => Math.min(a, b));
  const span = Math.max(0.01, times.reduce((a, b) => Math.max(a, b)) - start);
  const place = (time) => (100 * (instant(time) - start)) / span;
  const tree = rows(events);
  return html`
    <section class="card flow">
      <div class="row axis">
        <span>${plural(events.length, "event")} in this flow, from <${Time} at=${new Date(start).toISOString()} /></span>
        <span class="scale"><span>0</span><span>${duration(span / 2)}</span><span>${duration(span)}</span></span>
      </div>
      <ol>${tree.map(({ event, delivery, depth }) => html`
        <li key="${event.id} ${delivery?.client}" style=${{ "--depth": Math.min(depth, maxIndent) }} class=${!delivery && event === chosen ? "chosen" : ""}>
          ${delivery
            ? html`<${Delivery} event=${event} delivery=${delivery} place=${place} change=${status.allowChanges && change} />`
            : html`<${Publication} event=${event} place=${place} chosen=${event === chosen} />`}
        </li>`)}
      </ol>
    </section>
    ${tree[0].event.cause && html`<p class="muted">Earlier events of this flow have left the history.</p>`}
    ${query.event && query.event !== chosen.id && html`<p class="muted">The event that you chose has left the history.</p>`}
    ${data.more && html`<p class="muted">The flow goes on; only its first ${events.length} events are shown.</p>`}
    <section class="card padded columns">
      <div>
        <h2>${chosen.topic}</h2>
        <dl>
          <dt>Key</dt><dd><code>${chosen.key}</code></dd>
          <dt>ID</dt><dd><code>${chosen.id}</code></dd>
          <dt>Published</dt><dd><${Time} at=${chosen.publishedAt} /> by ${chosen.source}</dd>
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
      <code class="clamped">${event.key}</code>
      <span class="muted">from ${event.source}${event.deliveries.length === 0 && ", to no subscriber"}</span>
    </span>
    <span class="track"><i class="published" style=${{ left: `${place(event.publishedAt)}%` }} title=${event.publishedAt} /></span>
  </div>`;

const took = (attempt) => attempt.start && duration(instant(attempt.end) - instant(attempt.start));

// The API lists no more of one delivery's attempts than this.
const maxAttempts = 50;

const isAttempt = (a) => a.outcome !== "given-up";

// A number repeats after RetryAfter, so the last one does not tell how many attempts a full list has lost.
function attemptCount(attempts) {
  const listed = attempts.filter(isAttempt).length;
  const { number } = attempts.at(-1);
  const unknown = attempts.length === maxAttempts && listed > number;
  return `${unknown ? "at least " : ""}${plural(Math.max(number, listed), "attempt")}`;
}

function Delivery({ event, delivery, place, change }) {
  const { client, attempts = [] } = delivery;
  const last = attempts.at(-1);
  const failure = attempts.findLast((a) => a.outcome !== "handled");
  const between = (from, to) => ({ left: `${place(from)}%`, width: `${place(to) - place(from)}%` });
  return html`
    <div class="row">
      <span class="label">
        <strong>${client}</strong>
        <${Badge} ...${state(delivery.state)} />
        <span class="muted">${!last ? state(delivery.state).explanation : failure ? attemptCount(attempts) : took(last)}</span>
        ${delivery.state === "dead" && change && html`<${Remedies} client=${client} id=${event.id} change=${change} />`}
      </span>
      <span class="track">
        ${last && html`<i class="wait" style=${between(event.publishedAt, last.end)} />`}
        ${attempts.map((a) => html`<i class="attempt ${a.outcome}" style=${between(a.start ?? a.end, a.end)} title=${isAttempt(a) ? `Attempt ${a.number}: ${a.outcome}` : "Given up by an operator"} />`)}
      </span>
    </div>
    ${failure && html`
      <div class="failure">
        ${failure === last && html`<${Text} kind="error">${failure.error}<//><${Stack} stack=${failure.stack} />`}
        <details>
          <summary>Each attempt</summary>
          <table><tbody>${attempts.map((a) => html`
            <tr>
              <td class="number">${isAttempt(a) && a.number}</td><td><${Time} at=${a.start ?? a.end} /></td><td class="number">${took(a)}</td><td>${a.outcome}</td>
              <td class="wide"><code>${a.error}</code><${Stack} stack=${a.stack} /></td>
            </tr>`)}
          </tbody></table>
        </details>
      </div>`}`;
}
