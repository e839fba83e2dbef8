import { rate } from "./format.js";

const windowMs = 10_000;

// Rates turns the counters of successive statuses into events a second.
export class Rates {
  clients = new Map();
  topics = new Map();
  #samples = [];

  add(status) {
    const now = Date.parse(status.time);
    this.#samples.push(status);
    while (this.#samples.length > 2 && now - Date.parse(this.#samples[0].time) > windowMs) this.#samples.shift();
    const first = this.#samples[0];
    const seconds = (now - Date.parse(first.time)) / 1000;
    const perSecond = (counters) => {
      const before = new Map(counters(first));
      // A restart sets the counters back.
      return new Map(counters(status).map(([name, n]) => [name, seconds > 0 ? Math.max(0, n - (before.get(name) ?? 0)) / seconds : 0]));
    };
    this.clients = perSecond((s) => s.clients.map((c) => [c.name, c.handled]));
    this.topics = perSecond((s) => Object.entries(s.published));
  }

  // What a client handles or, if it only publishes, what its topics carry.
  of({ name, subscribes, publishes }) {
    if (subscribes.length > 0 || publishes.length === 0) return rate(this.clients.get(name));
    return `${rate(publishes.reduce((sum, topic) => sum + (this.topics.get(topic) ?? 0), 0))} out`;
  }
}
