import { count, duration, rate, to } from "./format.js";
import { html } from "./html.js";

const linked = (view, n, client) => n > 0 && html`<a href=${to(view, { client: client.name })}>${count(n)}</a>`;

const counted = (n) => n > 0 && count(n);

const withRate = (n, perSecond) => html`${count(n)} <span class="rate">${rate(perSecond)}</span>`;

// A client's figures. A value that is false has nothing to tell, and shows as its blank.
// Those that are local are counted by this process, and the others by the store.
export const figures = [
  { name: "Backlog", blank: "0", value: (c) => counted(c.backlog) },
  { name: "Oldest", blank: "–", value: (c) => c.backlog > 0 && duration(c.oldestSeconds * 1000) },
  { name: "Waiting", blank: "0", value: (c) => linked("waiting", c.waiting, c) },
  { name: "Dead", blank: "0", value: (c) => linked("dead", c.dead, c) },
  { name: "Timers", blank: "0", value: (c) => linked("timers", c.timers, c) },
  { name: "Handled", blank: "–", local: true, wide: true, value: (c) => (c.subscribes.length > 0 || c.handled > 0) && withRate(c.handled, c.handledRate) },
  { name: "Published", blank: "–", local: true, wide: true, value: (c) => c.publishes.length > 0 && withRate(c.published, c.publishedRate) },
  { name: "Retried", blank: "0", local: true, value: (c) => counted(c.retried) },
  { name: "Dropped", blank: "0", local: true, value: (c) => counted(c.dropped) },
];

export function figure({ blank, local, value }, client) {
  if (local && client.elsewhere) return { isBlank: true, shown: "–" };
  const shown = value(client);
  return { isBlank: !shown, shown: shown || blank };
}

export const figuresNote = "Handled, published, retried and dropped count this process since it started, and rates its last 10 seconds.";

export const Traffic = ({ carried }) => carried && html`<span class="number end">${withRate(carried.count, carried.rate)}</span>`;
