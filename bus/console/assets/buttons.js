import { Component } from "../third_party/preact.module.js";
import { html } from "./html.js";
import { sleep } from "./poll.js";

// A button stays pending at least this long, so that two quick taps act once.
const minPendingMs = 500;
// Pause turns into Resume, so it waits longer: a click too late to count as a double click would undo the first.
const minPausePendingMs = 1000;

// A button that is pending until its run ends. It is never disabled outright, which would drop the focus.
export class Action extends Component {
  #pending = false;

  #setPending(pending) {
    this.#pending = pending;
    this.forceUpdate();
  }

  #press = async (e) => {
    if (this.#pending || this.props.disabled || e.detail > 1) return;
    const { run, pendingMs = minPendingMs } = this.props;
    this.#setPending(true);
    await Promise.all([run(), sleep(pendingMs)]);
    this.#setPending(false);
  };

  render({ kind, label, disabled, children }) {
    return html`
      <button class=${kind} aria-label=${label} aria-busy=${this.#pending} aria-disabled=${this.#pending || Boolean(disabled)}
        onClick=${this.#press} onKeyDown=${ignoreHeldEnter}>${children}</button>`;
  }
}

function ignoreHeldEnter(e) {
  if (e.key === "Enter" && e.repeat) e.preventDefault();
}

export function Pause({ client, change }) {
  const paused = client.problems.includes("paused");
  const [action, text] = paused ? ["resume", "Resume"] : ["pause", "Pause"];
  const receives = paused || client.subscribes.length > 0 || client.publishes.length === 0;
  return receives && html`
    <${Action} kind="${action} ${paused ? "primary" : ""}" label="${text} ${client.name}"
      pendingMs=${minPausePendingMs} run=${() => change(action, { client: client.name })}>${text}<//>`;
}

// Two buttons for some events: body names them to the API, and count says how many they are.
const pair = (...buttons) => ({ body, count, suffix = "", change }) => html`
  <span class="actions">${buttons.map(([action, text]) => html`
    <${Action} kind=${action} disabled=${count === 0} run=${() => change(action, body, count)}>${text}${suffix}<//>`)}
  </span>`;

export const LetterActions = pair(["redrive", "Redrive"], ["discard", "Discard"]);

export const WaitingActions = pair(["retry", "Retry now"], ["give-up", "Give up"]);
