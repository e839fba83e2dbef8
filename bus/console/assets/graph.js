import { Graph, layout } from "../third_party/dagre.esm.js";
import { html } from "./html.js";
import { count, rate, to } from "./format.js";
import { problem } from "./parts.js";

// With more boxes than this, topics are left out and modules are joined directly.
const maxBoxesWithTopics = 16;
// The graph scrolls rather than shrink below this scale.
const minScale = 0.8;

let drawn = {}; // the latest layout, which changes only with the wiring or the room

function arrange(clients, room) {
  const key = JSON.stringify([room, clients.map((c) => [c.name, c.publishes, c.subscribes])]);
  if (drawn.key !== key) {
    const across = place(clients, "LR");
    const down = across.graph().width * minScale > room ? place(clients, "TB") : across;
    drawn = { key, graph: down.graph().width < across.graph().width ? down : across };
  }
  return drawn.graph;
}

function place(clients, rankdir) {
  const topics = new Set(clients.flatMap((c) => [...c.publishes, ...c.subscribes]).filter((t) => t !== "*"));
  const withTopics = clients.length + topics.size <= maxBoxesWithTopics;
  const g = new Graph().setGraph({ rankdir, nodesep: withTopics ? 24 : 12, edgesep: 8, ranksep: rankdir === "LR" ? 64 : 40, marginx: 18, marginy: 18 });
  for (const { name } of clients) {
    g.setNode(`client ${name}`, { name, width: Math.max(withTopics ? 160 : 140, name.length * 8 + 24), height: 48 });
  }
  if (withTopics) {
    for (const topic of topics) g.setNode(`topic ${topic}`, { topic, width: Math.max(80, topic.length * 7.3 + 28), height: 38 });
  }
  for (const c of clients) {
    if (withTopics) {
      for (const topic of c.publishes) g.setEdge(`client ${c.name}`, `topic ${topic}`, { topics: [topic] });
      for (const topic of c.subscribes.filter((t) => t !== "*")) g.setEdge(`topic ${topic}`, `client ${c.name}`, { topics: [topic] });
      continue;
    }
    for (const other of clients) {
      const shared = c.publishes.filter((topic) => other.subscribes.includes(topic));
      if (shared.length > 0) g.setEdge(`client ${c.name}`, `client ${other.name}`, { topics: shared });
    }
  }
  layout(g);
  for (const e of g.edges()) g.edge(e).path = curve(g, e);
  return g;
}

// An edge keeps to the lane that the layout gave it through each rank of boxes,
// and bends only in the gaps between ranks, so that it never passes behind a box.
function curve(g, e) {
  const { points } = g.edge(e);
  const [along, aside, length] = g.graph().rankdir.toUpperCase() === "LR" ? ["x", "y", "width"] : ["y", "x", "height"];
  const at = (a, b) => (along === "x" ? `${a} ${b}` : `${b} ${a}`);
  const [from, to] = [g.node(e.v), g.node(e.w)];
  if (from === to) {
    const [middle, side] = [from[along], from[aside] + from[along === "x" ? "height" : "width"] / 2];
    return `M${at(middle + 12, side)}C${at(middle + 20, side + 22)} ${at(middle - 20, side + 22)} ${at(middle - 12, side)}`;
  }
  const half = Math.sign(to[along] - from[along]) / 2;
  const boxes = g.nodes().map((id) => g.node(id));
  const reach = (p) => half * Math.max(0, ...boxes.filter((box) => Math.abs(box[along] - p[along]) < 1).map((box) => box[length]));
  // The layout's points lie in gaps and in ranks by turns.
  const stops = [from, ...points.slice(1, -1).filter((_, i) => i % 2 === 1), to];
  const bends = stops.slice(1).map((next, i) => {
    const last = stops[i];
    const [leave, enter] = [last[along] + reach(last), next[along] - reach(next) - (next === to ? 12 * half : 0)];
    const middle = (leave + enter) / 2;
    return `L${at(leave, last[aside])}C${at(middle, last[aside])} ${at(middle, next[aside])} ${at(enter, next[aside])}`;
  });
  return `M${at(from[along] + half * from[length], from[aside])}${bends.join("")}L${at(to[along] - half * to[length], to[aside])}`;
}

const corner = (box) => `translate(${box.x - box.width / 2} ${box.y - box.height / 2})`;

function Module({ box, client, rates, chosen, faded }) {
  const worst = client.problems.length > 0 ? problem(client.problems[0], client) : undefined;
  const label = client.problems[0] === "dead-letters" ? `${count(client.dead)} dead` : worst?.label;
  const backlog = client.backlog.toLocaleString("en", { notation: "compact" });
  const line = [label ?? rates.of(client), client.backlog > 0 ? `${backlog} queued` : client.subscribes.includes("*") && "all topics"].filter(Boolean).join(" · ");
  return html`
    <a class="module ${worst?.tone ?? ""} ${chosen ? "chosen" : ""} ${faded ? "faded" : ""}" aria-label="${client.name}: ${line}"
      href=${to("", { client: !chosen && client.name })}>
      <g transform=${corner(box)}>
        <rect width=${box.width} height=${box.height} rx="8" />
        <text class="name" x="12" y="20">${client.name}</text>
        <text class="line" x="12" y="37">${line}</text>
      </g>
    </a>`;
}

const Topic = ({ box, rates, faded }) => html`
  <a class="topic ${faded ? "faded" : ""}" href=${to("events", { q: box.topic })} aria-label="Events of ${box.topic}">
    <g transform=${corner(box)}>
      <rect width=${box.width} height=${box.height} rx="19" />
      <text class="name" x=${box.width / 2} y="17">${box.topic}</text>
      <text class="line" x=${box.width / 2} y="30">${rate(rates.topics.get(box.topic))}</text>
    </g>
  </a>`;

export function ModuleGraph({ clients, rates, chosen }) {
  const room = Math.min(document.documentElement.clientWidth, 1360) - 84;
  const g = arrange(clients, room);
  const { width, height } = g.graph();
  const scale = Math.min(1.15, Math.max(minScale, room / width));
  const centre = chosen && `client ${chosen.name}`;
  const near = (id) => !centre || id === centre || g.neighbors(centre).includes(id);
  return html`
    <div class="graph">
      <svg viewBox="0 0 ${width} ${height}" width=${width * scale} height=${height * scale} role="group" aria-label="Module graph">
        <marker id="arrow" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="7" markerHeight="7" markerUnits="userSpaceOnUse" orient="auto">
          <path d="M0 0L8 4L0 8z" />
        </marker>
        ${g.edges().map((e) => {
          const { path, topics } = g.edge(e);
          const busy = topics.some((topic) => rates.topics.get(topic) > 0);
          const look = !centre ? (busy ? "busy" : "") : e.v === centre || e.w === centre ? "chosen" : "faded";
          return html`<path class="edge ${look}" d=${path} marker-end="url(#arrow)"><title>${topics.join(", ")}</title></path>`;
        })}
        ${clients.map((client) => {
          const id = `client ${client.name}`;
          return html`<${Module} key=${id} box=${g.node(id)} client=${client} rates=${rates} chosen=${id === centre} faded=${!near(id)} />`;
        })}
        ${g.nodes().filter((id) => g.node(id).topic).map((id) => html`<${Topic} key=${id} box=${g.node(id)} rates=${rates} faded=${!near(id)} />`)}
      </svg>
    </div>`;
}
