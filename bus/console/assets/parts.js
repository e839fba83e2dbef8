import { clock, duration, indented, toModule, toTopic } from "./format.js";
import { html } from "./html.js";

export const Badge = ({ tone, label, explanation }) => html`<span class="badge ${tone}" title=${explanation}>${label}</span>`;

export const Time = ({ at }) => html`<time datetime=${at} title=${at}>${clock(at)}</time>`;

// now is the app's time, since the browser's clock may differ.
export function Due({ at, now }) {
  const ms = Date.parse(at) - Date.parse(now);
  return html`<${Time} at=${at} /> (${ms > 0 ? `in ${duration(Math.max(ms, 1000))}` : "due now"})`;
}

export const Empty = ({ title, children }) => html`<div class="empty"><strong>${title}</strong><p>${children}</p></div>`;

export const Covered = ({ covered }) => covered && html`<p class="covered">${covered}</p>`;

export const ModuleLink = ({ name }) => html`<a href=${toModule(name)}>${name}</a>`;

export const TopicLink = ({ name }) => html`<a href=${toTopic(name)}>${name}</a>`;

export const Links = ({ Link, names, none }) =>
  names.length === 0 ? html`<span class="muted">${none}</span>` : names.map((name, i) => html`${i > 0 && ", "}<${Link} name=${name} />`);

// A key that does not fit loses its start, because keys differ at the end.
export const Key = ({ children }) => html`<code class="key" title=${children}><bdi dir="ltr">${children}</bdi></code>`;

// An error of up to this many characters fills two lines of a phone.
const shortError = 72;

// Selecting an error's text to copy it ends in a click, which must not close it.
function keepWhileSelecting(e) {
  const selection = getSelection();
  if (e.detail > 0 && !selection.isCollapsed && e.currentTarget.contains(selection.anchorNode)) e.preventDefault();
}

// A long error shows its first lines, and opens.
export function ErrorText({ error }) {
  if (!error) return null;
  if (error.length <= shortError && !error.includes("\n")) return html`<code class="error">${error}</code>`;
  return html`<details class="error"><summary onClick=${keepWhileSelecting}><code>${error}</code></summary></details>`;
}

// A block that may scroll must be reachable by keyboard.
const Text = ({ kind, children }) => html`<pre class=${kind} tabindex="0">${children}</pre>`;

export const Stack = ({ stack }) => stack && html`<details><summary>Stack</summary><${Text} kind="stack">${stack}<//></details>`;

export const Content = ({ payload, payloadNote, headers = {} }) => html`
  ${payload && html`<${Text} kind="payload">${indented(payload)}<//>`}
  ${payloadNote && html`<p class="muted">${payloadNote}</p>`}
  <dl>${Object.entries(headers).map(([name, value]) => html`<dt>${name}</dt><dd><code>${value}</code></dd>`)}</dl>`;
