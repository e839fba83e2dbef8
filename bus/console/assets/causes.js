import { LetterActions } from "./buttons.js";
import { clock, count, plural, to } from "./format.js";
import { html } from "./html.js";
import { ErrorText, Time } from "./parts.js";
import { ReadOnly } from "./queue.js";
import { Folded } from "./steady.js";

// A module's dead letters, grouped by topic and error. Each action carries the position
// and the count that are on show, so it takes no letter that died since. While filtering, the
// causes are still those of the filter before, so their buttons are disabled.
export function Causes({ query, causes, filtering, change, memory, remember }) {
  const { client, q } = query;
  const actionsOn = (n, cause, suffix) => html`
    <${LetterActions} body=${{ client, all: true, cause, q, upTo: causes.upTo, count: n }} count=${filtering ? 0 : n} suffix=${suffix} change=${change} />`;
  return html`
    <section class="card" id="causes">
      <div class="heading">
        <h2>${plural(causes.count, "dead letter")}${q?.trim() ? " matching" : ""}, ${plural(causes.causes.length, "cause")}</h2>
        ${change ? actionsOn(causes.count, undefined, " all") : html`<${ReadOnly} />`}
      </div>
      <${Folded} class="rows" key=${q} items=${causes.causes} keyOf=${(c) => c.id} noun="cause" memory=${memory} remember=${remember}>${(cause, gone) => {
        const chosen = cause.id === query.cause;
        const n = gone ? 0 : cause.count;
        return html`
          <li class="item cause ${gone ? "gone" : ""} ${chosen ? "chosen" : ""}">
            <b class="count">${count(n)}</b>
            <span class="label">
              <strong>${cause.topic}</strong>
              <span class="muted"><${Time} at=${cause.first} />${clock(cause.first) !== clock(cause.last) && html` to <${Time} at=${cause.last} />`}</span>
              <a class="choose" href=${to("dead", { client, q, cause: !chosen && cause.id })} aria-current=${chosen}>${chosen ? "List every cause" : "List only these"}</a>
            </span>
            ${change && actionsOn(n, cause.id)}
            <div class="body"><${ErrorText} error=${cause.error} /></div>
          </li>`;
      }}<//>
    </section>`;
}
