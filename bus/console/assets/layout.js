import { inColumns } from "./columns.js";
import { inLayers } from "./layered.js";

const sizes = {
  module: (name) => ({ width: Math.max(156, name.length * 8 + 24), height: 48 }),
  topic: (name) => ({ width: Math.max(80, name.length * 7.3 + 24), height: 36 }),
};

// Below this scale a graph's text is hard to read.
const legibleScale = 0.7;
// Layers of more boxes than this are never legible, and take seconds to find.
const maxLayeredBoxes = 48;

// A layout changes only with the wiring or the room, and the page is drawn far more often.
const maxLayouts = 8;
const layouts = new Map();

// Gives each of a wiring's boxes its middle and size, and each arrow its path. scale is what fits the whole into the room.
export function arrange(wiring, room) {
  const key = JSON.stringify([wiring, room]);
  if (!layouts.has(key)) {
    if (layouts.size === maxLayouts) layouts.clear();
    layouts.set(key, best(wiring, room));
  }
  return layouts.get(key);
}

// The first layout that is legible, or else the largest. Layers come first, as their arrows are the easiest to follow.
function best({ boxes, arrows }, room) {
  const sized = { boxes: boxes.map((box) => ({ ...box, ...sizes[box.kind](box.name) })), arrows };
  const isNeighbourhood = boxes.some((box) => box.centre);
  const tried = [];
  const legible = () => tried.some((layout) => layout.scale >= legibleScale);
  const add = (layout) => tried.push({ ...layout, scale: Math.min(1, room.width / layout.width, room.height / layout.height) });
  if (isNeighbourhood || boxes.length <= maxLayeredBoxes) {
    add(inLayers(sized, "LR"));
    if (!legible()) add(inLayers(sized, "TB"));
  }
  if (!isNeighbourhood && !legible()) inColumns(sized).forEach(add);
  return tried.reduce((a, b) => (b.scale > a.scale ? b : a));
}
