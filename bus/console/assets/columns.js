// A layout for an app that is too large for layers. Each module heads a stack of the topics
// that it publishes, and the stacks fill columns. Arrows may pass behind boxes, but names stay legible.

const margin = 16;
const columnGap = 40;
const stackGap = 14;
const topicGap = 4;
const topicIndent = 14;
const topicHeight = 22;
const maxColumns = 16;

// Returns a layout for each number of columns.
export function inColumns({ boxes, arrows }) {
  const stacks = stack(boxes, arrows);
  return Array.from({ length: Math.min(maxColumns, stacks.length) }, (_, i) => place(divide(stacks, i + 1), arrows));
}

// Stacks come in the order in which events reach them, so that most arrows are short and point forwards.
function stack(boxes, arrows) {
  const byID = new Map(boxes.map((box) => [box.id, box]));
  const outgoing = Map.groupBy(arrows, ([from]) => from);
  const incoming = Map.groupBy(arrows, ([, to]) => to);
  const targets = (box) => (outgoing.get(box.id) ?? []).map(([, to]) => byID.get(to));
  const inputs = (box) => incoming.get(box.id)?.length ?? 0;
  const left = new Set(boxes);
  const stacks = [];
  const heads = boxes.filter((box) => box.kind === "module" || inputs(box) === 0);
  for (const root of heads.sort((a, b) => inputs(a) - inputs(b))) {
    const queue = [root];
    for (const head of queue) {
      if (!left.has(head)) continue;
      const topics = head.kind === "module" ? targets(head).filter((topic) => left.has(topic)) : [];
      const members = [head, ...topics];
      for (const box of members) left.delete(box);
      stacks.push(members.map((box) => (box.kind === "topic" ? { ...box, height: topicHeight, slim: true } : box)));
      queue.push(...members.flatMap(targets).filter((box) => box.kind === "module"));
    }
  }
  return stacks;
}

const heightOf = (members) => members.reduce((total, box) => total + box.height + topicGap, stackGap);

// Cuts the stacks into columns of about one height.
function divide(stacks, count) {
  const share = stacks.reduce((total, members) => total + heightOf(members), 0) / count;
  const columns = Array.from({ length: count }, () => []);
  let above = 0;
  for (const members of stacks) {
    columns[Math.floor((above + heightOf(members) / 2) / share)].push(members);
    above += heightOf(members);
  }
  return columns.filter((column) => column.length > 0);
}

function place(columns, arrows) {
  const placed = new Map();
  let left = margin;
  let bottom = 0;
  for (const column of columns) {
    const width = Math.max(...column.flat().map((box) => box.width + (box.slim ? topicIndent : 0)));
    let top = margin;
    for (const members of column) {
      for (const box of members) {
        const indent = box.slim ? topicIndent : 0;
        placed.set(box.id, { ...box, head: members[0].id, left, width: width - indent, x: left + (width + indent) / 2, y: top + box.height / 2 });
        top += box.height + topicGap;
      }
      top += stackGap;
    }
    bottom = Math.max(bottom, top);
    left += width + columnGap;
  }
  return {
    width: left,
    height: bottom,
    boxes: [...placed.values()],
    arrows: arrows.map(([from, to]) => join(placed.get(from), placed.get(to))),
  };
}

function join(from, to) {
  if (to.slim && to.head === from.id) return { from, to, path: `M${from.left + 4} ${from.y + from.height / 2}V${to.y}H${to.left + topicIndent}` };
  // An arrow within one column leaves and enters on the right.
  const leaves = to.left < from.left ? -1 : 1;
  const enters = to.left > from.left ? -1 : 1;
  const start = from.x + (leaves * from.width) / 2;
  const end = to.x + (enters * to.width) / 2;
  const bend = Math.max(columnGap * 0.7, Math.abs(end - start) / 4);
  return { from, to, crossing: true, path: `M${start} ${from.y}C${start + leaves * bend} ${from.y} ${end + enters * bend} ${to.y} ${end} ${to.y}` };
}
