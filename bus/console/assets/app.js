import { render } from "../third_party/preact.module.js";
import { get } from "./api.js";
import { Changes } from "./changes.js";
import { html } from "./html.js";
import { Page, SignIn } from "./page.js";
import { keepPlace, restorePlace, savePlace } from "./place.js";
import { Poll } from "./poll.js";
import { currentVisit } from "./visits.js";

// The status is read every refreshMs and is stale once a read takes overdueMs, so a hang shows within 5 s.
const refreshMs = 1500;
const overdueMs = 3000;
// A view that is slow to read is read less often, so that an open page never burdens the store.
const viewPauseMs = (tookMs) => Math.min(Math.max(refreshMs, 5 * tookMs), 30_000);
const typingMs = 150;

const state = {
  status: undefined,
  statusError: undefined, // why the status is stale
  viewError: undefined, // why the view's data is stale or missing
  loading: false, // the present address has had no answer yet
  visit: undefined, // of the present address
  shown: undefined, // the visit on show, which is the one before while the same page loads other data
  search: "",
};

// The status has a poll of its own, so that a slow search does not hold it up.
const statusPoll = new Poll({ read: readStatus, deliver: showStatus, pauseMs: () => refreshMs });
const viewPoll = new Poll({ read: readView, deliver: showView, pauseMs: viewPauseMs });
const changes = new Changes({ draw, refresh });

function refresh() {
  return Promise.all([statusPoll.now(), viewPoll.now()]);
}

async function readStatus(signal) {
  const overdue = setTimeout(() => showStatus({ error: new Error("the app or its store does not answer") }), overdueMs);
  try {
    return await get("status", {}, signal);
  } finally {
    clearTimeout(overdue);
  }
}

function showStatus({ data, error }) {
  const recovered = state.statusError && !error;
  state.status = data ?? state.status;
  state.statusError = error;
  if (preferredAddress()) return redirect();
  if (recovered && state.viewError) viewPoll.now();
  draw();
}

async function readView(signal) {
  const { view, query } = state.visit;
  return (await view.load?.(query, signal)) ?? {};
}

function showView({ data, error }) {
  state.visit.data = data ?? state.visit.data;
  state.viewError = error;
  state.loading = false;
  // After an error the visit before stays on show, and with it a filter that is being typed in.
  if (state.visit.data) state.shown = state.visit;
  draw();
}

function paint() {
  const locked = state.statusError?.status === 401;
  const page = locked ? html`<${SignIn} refresh=${refresh} />` : html`<${Page} ...${state} changes=${changes} controls=${controls} />`;
  render(page, document.getElementById("app"));
  document.title = `${state.visit.title} · plugbus`;
}

function draw() {
  keepPlace(paint);
}

// The address that the view would have in place of the present one, if any.
function preferredAddress() {
  const { view, query } = state.visit;
  return state.status && view.redirect?.(query, state.status);
}

function redirect() {
  history.replaceState(history.state, "", preferredAddress());
  navigate();
}

function navigate({ typing = false } = {}) {
  const left = state.shown;
  if (left) left.place = savePlace();
  const visit = currentVisit();
  Object.assign(state, { visit, viewError: undefined, loading: true });
  if (preferredAddress()) return redirect();
  if (visit.name !== "flow") state.search = visit.name === "events" ? (visit.query.q ?? "") : "";

  const samePage = visit.page === left?.page;
  if (!samePage || visit.data) state.shown = visit;
  const staysInPlace = samePage && !visit.place && (typing || visit.query.after === left.query.after);
  if (staysInPlace) {
    draw();
  } else {
    paint();
    restorePlace(visit.place);
  }
  viewPoll.after(typing ? typingMs : 0);
}

// What the views can do, besides following links.
const controls = {
  refresh,
  change: (action, body, count) => changes.make(action, body, count),

  // Typing makes one entry in the browser's history, however many letters it has.
  type(address) {
    const sameView = address.split("?")[0] === location.hash.split("?")[0];
    if (sameView) history.replaceState(history.state, "", address);
    else history.pushState(null, "", address);
    navigate({ typing: true });
  },

  // Keeps such things as a selection with the visit, so that Back finds them again.
  remember(values) {
    Object.assign(state.shown.memory, values);
    paint();
  },
};

history.scrollRestoration = "manual";
addEventListener("hashchange", () => {
  changes.question?.answer(false); // it is about the page that was left
  navigate();
});
addEventListener("keydown", (e) => {
  if (e.key !== "/" || e.target.matches("input:not([type=checkbox])")) return;
  e.preventDefault();
  document.getElementById("search")?.select();
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
navigate();
statusPoll.now();
