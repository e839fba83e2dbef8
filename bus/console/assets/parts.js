import { html } from "./html.js";
import { clock, count, duration, indented, plural } from "./format.js";

// For each problem of a client: its tone, its label, and what to do about it.
const problems = {
  stuck: ["bad", "stuck", () => "A handler has run for over 30 seconds. The app's log says which; a Timeout would end its context."],
  probing: ["bad", "probing", () => "Many events have failed in a row, as in an outage. New ones start only as probes, until one succeeds."],
  failing: ["bad", "failing", (c) => c.error],
  "dead-letters": ["bad", "dead letters", (c) => `It gave up on ${plural(c.dead, "event")}.`],
  crowded: ["warn", "nearly full", (c) => `It holds ${count(c.backlog + c.dead)} of ${count(c.maxBacklog)} events. At the limit, publishing fails.`],
  paused: ["warn", "paused", (c) => `Its events queue up until it is resumed: ${count(c.backlog)} so far.`],
  behind: ["warn", "behind", (c) => `Its oldest event has waited ${duration(c.oldestSeconds * 1000)}. Is the module running, and fast enough?`],
  orphaned: ["warn", "orphaned", (c) => `The store keeps its events of ${c.orphaned.join(", ")}, but no code subscribes to them. Restore the subscription, or call Bus.Forget.`],
};

export function problem(name, client) {
  const [tone, label, explain] = problems[name];
  return { tone, label, explanation: explain(client) };
}

// For each state of a delivery: its tone, its label, and what it means.
const states = {
  handled: ["good", "handled", "The handler succeeded."],
  waiting: ["warn", "waiting", "It is in the queue, or with a handler now."],
  delayed: ["plain", "delayed", "It is not due yet."],
  retrying: ["warn", "retrying", "An attempt failed or asked for a later one, and another will follow."],
  dead: ["bad", "dead letter", "The client or an operator gave up on it."],
  dropped: ["bad", "dropped", "Its only attempt failed, and the client keeps no dead letters."],
  cleared: ["plain", "redriven or discarded", "It was a dead letter, and this process has seen no attempt since."],
  unseen: ["plain", "not queued", "Probably handled earlier or by another process, unless an operator removed it."],
};

export function state(name) {
  const [tone, label, explanation] = states[name];
  return { tone, label, explanation };
}

export const Badge = ({ tone, label, explanation }) => html`<span class="badge ${tone}" title=${explanation}>${label}</span>`;

export const Time = ({ at }) => html`<time datetime=${at} title=${at}>${clock(at)}</time>`;

export const Empty = ({ title, children }) => html`<div class="empty"><strong>${title}</strong><p>${children}</p></div>`;

// A block that may scroll must be reachable by keyboard.
export const Text = ({ kind, children }) => html`<pre class=${kind} tabindex="0">${children}</pre>`;

export const Stack = ({ stack }) => stack && html`<details><summary>Stack</summary><${Text} kind="stack">${stack}<//></details>`;

export const Content = ({ payload, payloadNote, headers = {} }) => html`
  ${payload && html`<${Text} kind="payload">${indented(payload)}<//>`}
  ${payloadNote && html`<p class="muted">${payloadNote}</p>`}
  <dl>${Object.entries(headers).map(([name, value]) => html`<dt>${name}</dt><dd><code>${value}</code></dd>`)}</dl>`;

// The buttons for one dead letter. The second half of a double click may land on the next letter.
export const Remedies = ({ client, id, change }) => html`
  <span class="actions">
    <button class="primary redrive" onClick=${(e) => e.detail < 2 && change("redrive", { client, ids: [id] })}>Redrive</button>
    <button class="discard" onClick=${() => change("discard", { client, ids: [id] })}>Discard</button>
  </span>`;
