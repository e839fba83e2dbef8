import { LetterActions, WaitingActions } from "./buttons.js";
import { duration, instant, plural, toModule } from "./format.js";
import { html } from "./html.js";
import { describeState } from "./labels.js";
import { outcomeDetails, presentError } from "./outcome.js";
import { Badge, ErrorText, Stack, Time } from "./parts.js";

const remedies = new Map([["dead", LetterActions], ["retrying", WaitingActions]]);

const took = (attempt) => attempt.start && duration(instant(attempt.end) - instant(attempt.start));

const isAttempt = (a) => a.outcome !== "given-up";

// One subscriber's row in a flow. Its state and error are the store's. Its attempts
// are only what this process remembers, so they may end before another's began.
export function Delivery({ event, delivery, place, now, change }) {
  const { client, attempts = [] } = delivery;
  const last = attempts.at(-1);
  const error = presentError(delivery);
  const details = outcomeDetails(event, delivery, now);
  const state = describeState(delivery.state);
  const handledIn = delivery.state === "handled" && last?.outcome === "handled" && took(last);
  const Remedies = change && remedies.get(delivery.state);
  const between = (from, to) => ({ left: `${place(from)}%`, width: `${place(to) - place(from)}%` });
  return html`
    <div class="row">
      <span class="label">
        <strong><a href=${toModule(client)}>${client}</a></strong>
        <${Badge} ...${state} />
        <span class="muted">${details.length > 0 ? details : handledIn || state.explanation}</span>
      </span>
      ${Remedies && html`<${Remedies} body=${{ client, ids: [event.id] }} count=${1} change=${change} />`}
      <span class="track">
        ${last && html`<i class="wait" style=${between(event.publishedAt, last.end)} />`}
        ${attempts.map((a) => html`<i class="attempt ${a.outcome}" style=${between(a.start ?? a.end, a.end)} title=${isAttempt(a) ? `Attempt ${a.number}: ${a.outcome}` : "Given up by an operator"} />`)}
      </span>
    </div>
    <div class="failure">
      ${error && html`<${ErrorText} error=${error} /><${Stack} stack=${delivery.stack} />`}
      ${!error && delivery.error && html`<details><summary>Its error before the redrive</summary><code>${delivery.error}</code></details>`}
      ${attempts.some((a) => a.outcome !== "handled") && html`<${Attempts} attempts=${attempts} />`}
    </div>`;
}

// The API lists no more of one delivery's attempts than this.
const maxAttempts = 50;

// A number repeats after RetryAfter, so the last one does not tell how many attempts a full list has lost.
function attemptCount(attempts) {
  const listed = attempts.filter(isAttempt).length;
  const { number } = attempts.at(-1);
  const unknown = attempts.length === maxAttempts && listed > number;
  return `${unknown ? "at least " : ""}${plural(Math.max(number, listed), "attempt")}`;
}

const Attempts = ({ attempts }) => html`
  <details class="attempts">
    <summary>This process knows of ${attemptCount(attempts)}</summary>
    <ol>${attempts.map((a) => html`
      <li>
        <span class="muted">${isAttempt(a) && `${a.number}. `}<${Time} at=${a.start ?? a.end} /> ${a.outcome}${a.start && ` after ${took(a)}`}</span>
        <div><code>${a.error}</code><${Stack} stack=${a.stack} /></div>
      </li>`)}
    </ol>
  </details>`;
