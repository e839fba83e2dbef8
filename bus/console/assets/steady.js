import { Component } from "../third_party/preact.module.js";
import { count } from "./format.js";
import { html } from "./html.js";

// A list that is held for long stops growing here.
const maxHeldRows = 300;

// A list whose rows hold still while it is pointed at, has the keyboard's focus or awaits a change.
// Meanwhile a row that has left stays in its place as gone, and new rows join at the end, unless it is frozen.
//
// Its child draws one row, from the item and whether that is gone. Give the list
// another key to start afresh, as for a new filter.
export class Steady extends Component {
  #rows = [];

  #held() {
    return this.#rows.length > 0 && this.base.matches(":hover, :has(:focus-visible, [aria-busy=true])");
  }

  #merge(fresh) {
    const unseen = new Map(fresh.map((row) => [row.key, row]));
    const kept = this.#rows.map((row) => unseen.get(row.key) ?? { ...row, gone: true });
    if (this.props.frozen) return kept;
    for (const row of kept) unseen.delete(row.key);
    return [...kept, ...unseen.values()].slice(0, Math.max(maxHeldRows, fresh.length));
  }

  render({ tag = "ul", items, keyOf, frozen, children: draw, ...attributes }) {
    const fresh = items.map((item) => ({ key: keyOf(item), item, gone: false }));
    this.#rows = this.#held() ? this.#merge(fresh) : fresh;
    return html`<${tag} ...${attributes}>${this.#rows.map((row) => html`<${Row} key=${row.key} row=${row} draw=${draw} />`)}<//>`;
  }
}

const Row = ({ row, draw }) => draw(row.item, row.gone);

// The style sheet hides the rows of a folded list after this many.
const foldAfter = 6;

// A steady list that shows its first rows, and a count of the rest that opens.
export function Folded({ items, noun, memory, remember, ...list }) {
  const rest = items.length - foldAfter;
  const { unfolded = false } = memory;
  // Rows beyond the fold are hidden and not left out, so that one which is pushed over it does not count as gone.
  return html`
    <div class=${unfolded ? "" : "folded"}>
      <${Steady} items=${items} ...${list} />
      ${rest > 0 && html`
        <button class="fold" aria-expanded=${unfolded} onClick=${() => remember({ unfolded: !unfolded })}>
          ${unfolded ? "Show fewer" : `Show ${count(rest)} more ${noun}${rest === 1 ? "" : "s"}`}
        </button>`}
    </div>`;
}
