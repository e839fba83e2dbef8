import { sum } from "./format.js";

// A wiring is the boxes and arrows of a graph. It says who is joined to whom, and holds no figures.

export const allTopics = "*";

export const subscribed = (client) => client.subscribes.filter((topic) => topic !== allTopics);

export const topicNames = (clients) => [...new Set(clients.flatMap((c) => [...c.publishes, ...subscribed(c)]))].sort();

export const publishersOf = (topic, clients) => clients.filter((c) => c.publishes.includes(topic)).map((c) => c.name);

export const subscribersOf = (topic, clients) => clients.filter((c) => c.subscribes.includes(topic)).map((c) => c.name);

// What this process has published on a topic: by one client, or by all. It is undefined if no such publisher runs here.
export function traffic(status, topic, client) {
  const own = status.publications.filter((p) => p.topic === topic && (!client || p.client === client));
  return own.length > 0 ? { count: sum(own, "count"), rate: sum(own, "rate") } : undefined;
}

// A module or a topic gets a box on each side that it is on, so that a neighbourhood reads in one direction.
const box = (kind, name, side = "") => ({ id: `${side} ${kind} ${name}`, kind, name, centre: side === "centre" });

function wire(boxes, arrows) {
  const byID = new Map([...boxes, ...arrows.flat()].map((b) => [b.id, b]));
  return { boxes: [...byID.values()], arrows: arrows.map(([from, to]) => [from.id, to.id]) };
}

export function wholeApp(clients) {
  const arrows = clients.flatMap((c) => [
    ...c.publishes.map((topic) => [box("module", c.name), box("topic", topic)]),
    ...subscribed(c).map((topic) => [box("topic", topic), box("module", c.name)]),
  ]);
  return wire(clients.map((c) => box("module", c.name)), arrows);
}

const arrowsInto = (topic, publishers) => publishers.map((name) => [box("module", name, "in"), topic]);

const arrowsOutOf = (topic, subscribers) => subscribers.map((name) => [topic, box("module", name, "out")]);

export function aroundModule(client, clients) {
  const centre = box("module", client.name, "centre");
  const inward = subscribed(client).flatMap((name) => {
    const topic = box("topic", name, "in");
    return [[topic, centre], ...arrowsInto(topic, publishersOf(name, clients))];
  });
  const outward = client.publishes.flatMap((name) => {
    const topic = box("topic", name, "out");
    return [[centre, topic], ...arrowsOutOf(topic, subscribersOf(name, clients))];
  });
  return wire([centre], [...inward, ...outward]);
}

export function aroundTopic({ name, publishers, subscribers }) {
  const centre = box("topic", name, "centre");
  return wire([centre], [...arrowsInto(centre, publishers), ...arrowsOutOf(centre, subscribers)]);
}
