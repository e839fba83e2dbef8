import { count, toModule, toTopic } from "./format.js";
import { html } from "./html.js";
import { topicNames } from "./wiring.js";

const maxMatches = 12;

// The modules and topics whose names hold each word of a search. They come from
// the status, so they show before the events do, and for a topic that has none.
export function Matches({ status, search }) {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  const found = [
    ...status.clients.map(({ name }) => ({ kind: "module", name, href: toModule(name) })),
    ...topicNames(status.clients).map((name) => ({ kind: "topic", name, href: toTopic(name) })),
  ].filter(({ name }) => words.every((word) => name.toLowerCase().includes(word)));
  found.sort((a, b) => a.name.length - b.name.length); // so that a whole name is never among those left out
  return words.length > 0 && found.length > 0 && html`
    <nav id="matches" class="chips" aria-label="Modules and topics">
      ${found.slice(0, maxMatches).map(({ kind, name, href }) => html`<a key=${href} href=${href}><span class="muted">${kind}</span> ${name}</a>`)}
      ${found.length > maxMatches && html`<span class="muted">and ${count(found.length - maxMatches)} more; type on to find them</span>`}
    </nav>`;
}
