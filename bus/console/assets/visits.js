import { dead } from "./dead.js";
import { events } from "./events.js";
import { flow } from "./flow.js";
import { module } from "./module.js";
import { overview } from "./overview.js";
import { timers } from "./timers.js";
import { topic } from "./topic.js";
import { waiting } from "./waiting.js";

// A view has a title and a View to draw it. It may load data for the address's parameters,
// redirect to another address, and name the tab that it belongs under.
const views = new Map(Object.entries({ "": overview, module, topic, events, flow, dead, waiting, timers }));

const maxVisits = 20;
const visits = new Map(); // by the ID in the state of their history entry, the least recent first

// A visit is one entry of the browser's history. It keeps its data, what the
// operator chose there and their place on the page, so that Back shows it as it was.
export function currentVisit() {
  if (!history.state) history.replaceState({ id: Math.random() }, "");
  const { id } = history.state;
  const earlier = visits.get(id);
  const visit = earlier?.hash === location.hash ? earlier : newVisit();
  visits.delete(id);
  visits.set(id, visit);
  if (visits.size > maxVisits) visits.delete(visits.keys().next().value);
  return visit;
}

function newVisit() {
  const [, path, parameters] = location.hash.match(/^#\/([a-z]*)\??(.*)/) ?? [];
  const name = views.has(path) ? path : "";
  const view = views.get(name);
  const query = Object.fromEntries(new URLSearchParams(parameters));
  return {
    hash: location.hash,
    name,
    view,
    query,
    title: query.name ?? view.title,
    // Visits of one page differ only by a filter, a choice or a position in its list.
    page: JSON.stringify([name, query.name, query.client, query.id]),
    data: view.load ? undefined : {},
    memory: {},
  };
}
