import { plural } from "./format.js";
import { html } from "./html.js";
import { Due, Time } from "./parts.js";

// After a redrive, a delivery that has not failed again may still carry the error of its dead letter.
export const presentError = ({ state, error }) => (state === "handled" || state === "waiting" ? undefined : error);

// What goes with a delivery's state: its attempts and its times. It is empty if there is nothing to add.
export function outcomeDetails(event, { state, spent, at, redrivenAt }, now) {
  const details = [
    spent > 0 && plural(spent, "attempt"),
    at && (state === "retrying" ? html`next at <${Due} at=${at} now=${now} />` : html`at <${Time} at=${at} />`),
    state === "delayed" && !at && event.due && html`until <${Due} at=${event.due} now=${now} />`,
    redrivenAt && html`redriven at <${Time} at=${redrivenAt} />`,
  ];
  return details.filter(Boolean).map((detail, i) => html`${i > 0 && ", "}${detail}`);
}
