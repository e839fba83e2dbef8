import { Component } from "../third_party/preact.module.js";
import { compact, count, rate, toModule, toTopic } from "./format.js";
import { html } from "./html.js";
import { conditions } from "./labels.js";
import { arrange } from "./layout.js";
import { Viewport } from "./viewport.js";
import { allTopics, traffic } from "./wiring.js";

// The most that a graph may take. It depends on the width alone, as a phone's height changes while it scrolls.
function room() {
  const width = Math.min(document.documentElement.clientWidth, 1360) - 50;
  return { width, height: Math.max(540, width / 2) };
}

// Draws a wiring with its figures. Pointing at a box, or focusing it, picks out its neighbours.
export class Graph extends Component {
  render({ title, wiring, status, memory }, { pointed }) {
    const { width, height, scale, boxes, arrows } = arrange(wiring, room());
    const picked = arrowsAround(pointed, arrows);
    const near = new Set([pointed, ...picked.flatMap(({ from, to }) => [from.id, to.id])]);
    const arrowLook = (arrow) => {
      if (pointed) return picked.includes(arrow) ? "chosen" : "faded";
      return `${isBusy(arrow, status) ? "busy" : ""} ${arrow.crossing ? "crossing" : ""}`;
    };
    return html`
      <${Viewport} title=${title} height=${height * scale} scale=${scale} memory=${memory}>
        <svg viewBox="0 0 ${width} ${height}" style=${{ maxWidth: `${width}px`, maxHeight: `${height}px` }}>
          <marker id="arrow" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="7" markerHeight="7" markerUnits="userSpaceOnUse" orient="auto">
            <path d="M0 0L8 4L0 8z" />
          </marker>
          ${arrows.map((arrow) => html`<path class="edge ${arrowLook(arrow)}" d=${arrow.path} marker-end="url(#arrow)" />`)}
          ${boxes.map((box) => html`
            <${Box} key=${box.id} box=${box} status=${status} faded=${pointed && !near.has(box.id)} point=${(id) => this.setState({ pointed: id })} />`)}
        </svg>
      <//>`;
  }
}

// A box's own arrows and, for a module, those that lead on from its topics to other modules.
function arrowsAround(id, arrows) {
  const topics = (boxes) => boxes.filter((box) => box.kind === "topic").map((box) => box.id);
  const sources = [id, ...topics(arrows.filter(({ from }) => from.id === id).map(({ to }) => to))];
  const targets = [id, ...topics(arrows.filter(({ to }) => to.id === id).map(({ from }) => from))];
  return arrows.filter(({ from, to }) => sources.includes(from.id) || targets.includes(to.id));
}

function isBusy({ from, to }, status) {
  const carried = from.kind === "topic" ? traffic(status, from.name) : traffic(status, to.name, from.name);
  return carried?.rate > 0;
}

function Box({ box, status, faded, point }) {
  const { kind, name, x, y, width, height, slim } = box;
  const { href, tone = "", line } = kind === "module" ? describeModule(name, status) : describeTopic(name, status);
  const enter = (e) => e.pointerType !== "touch" && point(box.id);
  const leave = () => point(undefined);
  return html`
    <a class="${kind} ${tone} ${box.centre ? "chosen" : ""} ${faded ? "faded" : ""}" href=${href} aria-label="${name}: ${line}"
      onPointerEnter=${enter} onPointerLeave=${leave} onfocusin=${enter} onfocusout=${leave}>
      <title>${name}: ${line}</title>
      <g transform="translate(${x} ${y})">
        <rect x=${-width / 2} y=${-height / 2} width=${width} height=${height} rx=${kind === "module" ? 8 : height / 2} />
        <text class="name" y=${slim ? 4 : -3}>${name}</text>
        ${!slim && html`<text class="line" y=${kind === "module" ? 14 : 11}>${line}</text>`}
      </g>
    </a>`;
}

function describeModule(name, status) {
  const client = status.clients.find((c) => c.name === name);
  if (!client) return { href: toModule(name), line: "" }; // the topics and the status are read apart
  const [{ tone, label }] = conditions(client);
  const onlyPublishes = client.subscribes.length === 0 && client.publishes.length > 0;
  const pace = onlyPublishes ? `${rate(client.publishedRate)} out` : rate(client.handledRate);
  const trouble = client.problems[0] === "dead-letters" ? `${count(client.dead)} dead` : label;
  const aside = client.backlog > 0 ? `${compact(client.backlog)} queued` : client.subscribes.includes(allTopics) && "all topics";
  const well = tone === "good";
  return { href: toModule(name), tone: well ? "" : tone, line: [well ? pace : trouble, aside].filter(Boolean).join(" · ") };
}

function describeTopic(name, status) {
  const carried = traffic(status, name);
  return { href: toTopic(name), line: carried ? rate(carried.rate) : "not from here" };
}
