export const count = (n) => n.toLocaleString("en");

export const compact = (n) => n.toLocaleString("en", { notation: "compact" });

export const sum = (items, field) => items.reduce((total, item) => total + item[field], 0);

export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

export function rate(perSecond) {
  const digits = perSecond < 10 ? 1 : 0;
  return `${perSecond.toLocaleString("en", { notation: "compact", maximumFractionDigits: digits })}/s`;
}

export function duration(ms) {
  if (ms < 1) return `${Math.max(0, Math.round(ms * 1000))} µs`;
  const [size, unit] = [[86_400_000, "d"], [3_600_000, "h"], [60_000, "min"], [1000, "s"], [1, "ms"]].find(([size]) => ms >= size);
  return `${(ms / size).toLocaleString("en", { maximumFractionDigits: size > 1 && ms < 10 * size ? 1 : 0 })} ${unit}`;
}

// A time in milliseconds, with the fraction that Date.parse drops.
export const instant = (text) => Date.parse(text) + Number(`0.${text.match(/\.\d{3}(\d+)/)?.[1] ?? 0}`);

// Local time, with the date unless it is today.
export function clock(text) {
  const time = new Date(text);
  const hours = time.toLocaleTimeString("en", { hourCycle: "h23" });
  return time.toDateString() === new Date().toDateString() ? hours : `${time.toLocaleDateString("en", { month: "short", day: "numeric" })}, ${hours}`;
}

// Numbers keep their digits, as an int64 does not fit in a JavaScript number.
export function indented(json) {
  try {
    const exact = (_, value, context) => (typeof value === "number" ? JSON.rawJSON(context.source) : value);
    return JSON.stringify(JSON.parse(json, exact), null, 2);
  } catch {
    return json; // stored bytes need not be JSON
  }
}

// The address of a view. Empty parameters are left out.
export function to(view, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)).toString();
  return `#/${view}${query && "?"}${query}`;
}

export const toFlow = (event) => to("flow", { id: event.flow, event: event.id });

export const toModule = (name) => to("module", { name });

export const toTopic = (name) => to("topic", { name });
