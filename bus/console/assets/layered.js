import { Graph, layout } from "../third_party/dagre.esm.js";

// Places boxes in layers, so that arrows point one way: "LR" for across, and "TB" for down.
export function inLayers({ boxes, arrows }, rankdir) {
  const g = new Graph().setGraph({ rankdir, nodesep: 14, edgesep: 6, ranksep: 52, marginx: 16, marginy: 16 });
  for (const box of boxes) g.setNode(box.id, { ...box });
  for (const [from, to] of arrows) g.setEdge(from, to, {});
  layout(g);
  const { width, height } = g.graph();
  return {
    width,
    height,
    boxes: g.nodes().map((id) => g.node(id)),
    arrows: g.edges().map((e) => ({ from: g.node(e.v), to: g.node(e.w), path: curve(g, e) })),
  };
}

// An edge keeps to the lane that the layout gave it through each rank of boxes,
// and bends only in the gaps between ranks, so that it never passes behind a box.
function curve(g, e) {
  const { points } = g.edge(e);
  const [along, aside, length] = g.graph().rankdir.toUpperCase() === "LR" ? ["x", "y", "width"] : ["y", "x", "height"];
  const at = (a, b) => (along === "x" ? `${a} ${b}` : `${b} ${a}`);
  const [from, to] = [g.node(e.v), g.node(e.w)];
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
