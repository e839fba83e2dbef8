import { get } from "./api.js";
import { LetterActions } from "./buttons.js";
import { Causes } from "./causes.js";
import { plural, to, toFlow } from "./format.js";
import { html } from "./html.js";
import { Content, Covered, Empty, ErrorText, Key, Stack, Time } from "./parts.js";
import { ModuleChips, Pages, Selectable, toFirstHaving } from "./queue.js";

export const dead = { title: "Dead letters", redirect: toFirstHaving("dead"), load, View: DeadLetters };

async function load({ client, q, cause, after }, signal) {
  if (!client) return {};
  const [causes, page] = await Promise.all([get("causes", { client, q }, signal), get("dead", { client, q, cause, after }, signal)]);
  return { causes, ...page };
}

const None = ({ title }) => html`<${Empty} title=${title}>An event lands here when a handler has failed on its last attempt, or an operator has given it up.<//>`;

function DeadLetters({ status, query, typed = "", data, type, memory, remember, change }) {
  const { client, q, cause, after } = query;
  if (!client) return html`<${None} title="No dead letters" />`;
  const shared = { change, memory, remember };
  const filtering = typed !== (q ?? "");
  const title = `${cause ? "Letters of this cause" : "Letters"}, oldest first`;
  return html`
    <div class="bar">
      <${ModuleChips} view="dead" status=${status} client=${client} />
      <input id="filter" type="search" placeholder="Filter by error, key or topic" aria-label="Filter by error, key, topic or ID"
        autocomplete="off" spellcheck=${false} value=${typed} onInput=${(e) => type(to("dead", { client, q: e.target.value }))} />
    </div>
    <${Covered} ...${data.causes} />
    <${Causes} query=${query} causes=${data.causes} filtering=${filtering} ...${shared} />
    <${Selectable} title=${title} client=${client} events=${data.letters} keyOf=${(l) => `${l.id} ${l.diedAt}`} listKey="${q} ${cause} ${after}" Actions=${LetterActions} ...${shared}>
      ${describe}
    <//>
    ${data.causes.count === 0 && html`<${None} title=${q ? `No dead letter of ${client} matches “${q}”` : `${client} has no dead letters`} />`}
    <${Pages} view="dead" query=${query} next=${data.next} />`;
}

const describe = (letter, gone) => ({
  label: html`
    <a href=${toFlow(letter)}>${letter.topic}</a>
    <${Key}>${letter.key}<//>
    <span class="muted">${gone ? "redriven or discarded" : html`died <${Time} at=${letter.diedAt} /> after ${plural(letter.attempts, "attempt")}`}</span>`,
  body: html`
    <${ErrorText} error=${letter.error} />
    <${Stack} stack=${letter.stack} />
    <details>
      <summary>Payload</summary>
      <${Content} ...${letter} />
      <dl><dt>Key</dt><dd><code>${letter.key}</code></dd><dt>ID</dt><dd><code>${letter.id}</code></dd></dl>
    </details>`,
});
