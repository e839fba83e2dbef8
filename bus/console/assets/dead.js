import { get } from "./api.js";
import { html } from "./html.js";
import { count, plural, to, toFlow } from "./format.js";
import { Content, Empty, Remedies, Stack, Text, Time } from "./parts.js";

export const dead = {
  title: "Dead letters",
  async load({ client, after = 0 }, status, shown) {
    // Without a choice it stays with the client on show, lest a click land on another's letter.
    const having = status.clients.filter((c) => c.dead > 0).map((c) => c.name);
    client ??= having.includes(shown?.client) ? shown.client : having[0];
    return client ? { client, ...(await get("dead", { client, after })) } : { letters: [] };
  },
  View: DeadLetters,
};

function DeadLetters({ status, query, data, change }) {
  const { client, letters, next } = data;
  const total = status.clients.find((c) => c.name === client)?.dead ?? 0;
  return html`
    <div class="bar">
      <nav class="chips" aria-label="Modules with dead letters">${status.clients.filter((c) => c.dead > 0).map((c) => html`
        <a key=${c.name} href=${to("dead", { client: c.name })} aria-current=${c.name === client}>${c.name} <b>${count(c.dead)}</b></a>`)}
      </nav>
      ${total > 0 && (status.allowChanges
        ? html`<span class="actions">
            <button id="redrive-all" onClick=${() => change("redrive", { client, all: true })}>Redrive all</button>
            <button id="discard-all" onClick=${() => change("discard", { client, all: true })}>Discard all</button>
          </span>`
        : html`<span class="muted">To redrive or discard here, the app must set AllowChanges.</span>`)}
    </div>
    ${total === 0 && letters.length === 0 && html`
      <${Empty} title=${client ? `${client} has no dead letters` : "No dead letters"}>An event lands here when a handler has failed on its last attempt, or an operator has given it up.<//>`}
    <div>${letters.map((letter, i) => html`
      <article class="card padded letter" key=${letter.id}>
        <div class="bar">
          <span class="label">
            <a href=${toFlow(letter)}>${letter.topic}</a>
            <code class="clamped">${letter.key}</code>
            <span class="muted">died <${Time} at=${letter.diedAt} /> after ${plural(letter.attempts, "attempt")}</span>
          </span>
          ${status.allowChanges && html`<${Remedies} client=${client} id=${letter.id} change=${change} />`}
        </div>
        <${Text} kind="error">${letter.error}<//>
        <${Stack} stack=${letter.stack} />
        <details open=${i === 0 || undefined}>
          <summary>Payload</summary>
          <${Content} ...${letter} />
          <dl><dt>ID</dt><dd><code>${letter.id}</code></dd></dl>
        </details>
      </article>`)}
    </div>
    <nav class="actions" aria-label="Pages">
      ${query.after && html`<a href=${to("dead", { client })}>← Oldest</a>`}
      ${next && html`<a id="newer" href=${to("dead", { client, after: next })}>Newer →</a>`}
    </nav>`;
}
