import { count, duration, plural } from "./format.js";

// For each problem of a client: its tone, its label, and what to do about it.
const problems = new Map(Object.entries({
  stuck: ["bad", "stuck", () => "A handler has run for over 30 seconds. The app's log says which; a Timeout would end its context."],
  probing: ["bad", "probing", () => "Many events have failed in a row, as in an outage. New ones start only as probes, until one succeeds."],
  failing: ["bad", "failing", (c) => (c.waiting > 0 ? `It will try ${plural(c.waiting, "event")} again.` : "Its handler fails.")],
  "dead-letters": ["bad", "dead letters", (c) => `It gave up on ${plural(c.dead, "event")}.`],
  crowded: ["warn", "nearly full", (c) => `It holds ${count(c.backlog + c.dead)} of ${count(c.maxBacklog)} events. At the limit, publishing fails.`],
  paused: ["warn", "paused", (c) => `Its events queue up until it is resumed: ${count(c.backlog)} so far.`],
  behind: ["warn", "behind", (c) => `Its oldest event has waited ${duration(c.oldestSeconds * 1000)}. Is the module running, and fast enough?`],
  orphaned: ["warn", "orphaned", (c) => `The store keeps its events of ${c.orphaned.join(", ")}, but no code subscribes to them. Restore the subscription, or call Bus.Forget.`],
}));

// A tab that stays open through an upgrade can meet a problem or a state that is new to it.
const unfamiliar = "This page is older than the app, and cannot explain this. Reload it.";

export function describeProblem(name, client) {
  const [tone, label, explain] = problems.get(name) ?? ["warn", name, () => unfamiliar];
  return { tone, label, explanation: explain(client) };
}

const ok = { tone: "good", label: "ok" };
const off = { tone: "plain", label: "off", explanation: "It is switched off. It gets no events, and its backlog and dead letters wait until it is on." };
const elsewhere = { tone: "plain", label: "runs elsewhere", explanation: "It does not run in this process. Its queue is read from the store, and its rates are in the console of its own process." };

// All that can be said of a client's health, the gravest first.
export function conditions(client) {
  if (client.off) return [off];
  const found = client.problems.map((name) => describeProblem(name, client));
  // An orphan may run nowhere at all.
  if (client.elsewhere && !client.problems.includes("orphaned")) found.push(elsewhere);
  return found.length > 0 ? found : [ok];
}

// For each state of a delivery: its tone, its label, and what it means.
const states = new Map(Object.entries({
  handled: ["good", "handled", "The handler succeeded."],
  waiting: ["warn", "waiting", "It is in the queue, or with a handler now."],
  delayed: ["plain", "delayed", "It is not due yet."],
  retrying: ["warn", "retrying", "An attempt failed or asked for a later one, and another will follow."],
  dead: ["bad", "dead letter", "The module or an operator gave up on it."],
  discarded: ["bad", "discarded", "Its dead letter was removed, so it was never handled."],
  dropped: ["bad", "dropped", "It left the queue unhandled, and without a dead letter."],
  cancelled: ["plain", "cancelled", "It was a timer, and was cancelled or replaced."],
  "not-subscribed": ["plain", "not subscribed", "The module did not subscribe then, or was switched off."],
  cleared: ["plain", "redriven or discarded", "It was a dead letter, and this process has seen no attempt since."],
  unknown: ["plain", "unknown", "The store has no record of what became of it."],
  unseen: ["plain", "unknown", "It is neither queued nor dead, and the history does not hold its end."],
}));

export function describeState(name) {
  const [tone, label, explanation] = states.get(name) ?? ["plain", name, unfamiliar];
  return { tone, label, explanation };
}
