import Panzoom from "../third_party/panzoom.es.js";
import { Component, createRef } from "../third_party/preact.module.js";
import { html } from "./html.js";

const zoomStep = 1.5;
const maxSize = 2; // times the content's own
const arrowPixels = 80;
const dragPixels = 4; // a press that moves further is no click
const directions = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

// A card whose content fits at first, at the given scale, and then pans and zooms. The wheel
// alone always scrolls the page, and so do one finger and the arrow keys while the content fits.
export class Viewport extends Component {
  #canvas = createRef();
  #panzoom;
  #pressed = {};

  componentDidMount() {
    const { scale = 1, x = 0, y = 0 } = this.props.memory.viewport ?? {};
    this.#panzoom = Panzoom(this.#canvas.current, {
      startScale: scale, startX: x, startY: y, minScale: 1, maxScale: maxSize / this.props.scale,
      pinchAndPan: true, step: 0.6,
      cursor: "", touchAction: "", overflow: "clip", // the style sheet sets the first two by the zoom
      handleStartEvent: () => {}, // the default would keep a click from focusing the frame
    });
    // Panzoom pans to its start in a timeout, and would measure the limits before it has zoomed.
    setTimeout(() => this.#panzoom.setOptions({ contain: "outside" }));
    this.#canvas.current.addEventListener("panzoomchange", ({ detail: { scale, x, y } }) => {
      this.props.memory.viewport = { scale, x, y };
      this.setState({ zoomed: scale > 1.01 });
    });
  }

  componentWillUnmount() {
    this.#panzoom.destroy();
  }

  #zoomBy = (factor) => this.#panzoom.zoom(this.#panzoom.getScale() * factor);

  #fit = () => this.#panzoom.reset({ startScale: 1, startX: 0, startY: 0, animate: false });

  #panBy(x, y) {
    const scale = this.#panzoom.getScale();
    this.#panzoom.pan(x / scale, y / scale, { relative: true });
  }

  // A pinch on a trackpad comes as the wheel with Ctrl.
  #wheel = (e) => {
    if (e.ctrlKey || e.metaKey) this.#panzoom.zoomWithWheel(e);
  };

  #key = (e) => {
    if (e.ctrlKey || e.metaKey || e.altKey) return;
    const direction = this.state.zoomed && directions[e.key];
    if (direction) this.#panBy(direction[0] * arrowPixels, direction[1] * arrowPixels);
    else if (e.key === "+" || e.key === "=") this.#zoomBy(zoomStep);
    else if (e.key === "-") this.#zoomBy(1 / zoomStep);
    else if (e.key === "0") this.#fit();
    else return;
    e.preventDefault();
  };

  #dropClickAfterDrag = (e) => {
    if (e.detail > 0 && Math.hypot(e.clientX - this.#pressed.clientX, e.clientY - this.#pressed.clientY) > dragPixels) e.preventDefault();
  };

  #revealFocus = (e) => {
    if (!e.target.matches("a:focus-visible")) return;
    const frame = e.currentTarget.getBoundingClientRect();
    const link = e.target.getBoundingClientRect();
    const inside = link.left >= frame.left && link.right <= frame.right && link.top >= frame.top && link.bottom <= frame.bottom;
    if (!inside) this.#panBy((frame.left + frame.right - link.left - link.right) / 2, (frame.top + frame.bottom - link.top - link.bottom) / 2);
  };

  render({ title, height, children }, { zoomed }) {
    return html`
      <section class="card graph" onKeyDown=${this.#key}>
        <div class="heading">
          <h2>${title}</h2>
          <span class="hint muted">Point at a box for its neighbours. Ctrl+wheel zooms, and dragging pans.</span>
          <span class="actions">
            <button class="zoom-out" aria-label="Zoom out" onClick=${() => this.#zoomBy(1 / zoomStep)}>−</button>
            <button class="zoom-in" aria-label="Zoom in" onClick=${() => this.#zoomBy(zoomStep)}>+</button>
            <button class="fit" onClick=${this.#fit}>Fit</button>
          </span>
        </div>
        <div class="frame ${zoomed ? "zoomed" : ""}" style=${{ height: `${height}px` }} tabindex="0" role="group" aria-label="Graph: ${title}"
          onWheel=${this.#wheel} onPointerDown=${(e) => (this.#pressed = e)} onClick=${this.#dropClickAfterDrag}
          onDragStart=${(e) => e.preventDefault()} onfocusin=${this.#revealFocus}>
          <div class="canvas" ref=${this.#canvas}>${children}</div>
        </div>
      </section>`;
  }
}
