import { render } from "../third_party/preact.module.js";
import { abandonReads, get, hasToken, post, setToken } from "./api.js";
import { html } from "./html.js";
import { count, plural, to } from "./format.js";
import { Rates } from "./rates.js";
import { overview } from "./overview.js";
import { events } from "./events.js";
import { flow } from "./flow.js";
import { dead } from "./dead.js";

// A view loads its data from the address's parameters, and draws it.
const views = new Map(Object.entries({ "": overview, events, flow, dead }));
const refreshMs = 1500, typingMs = 150, noticeMs = 6000;

const rates = new Rates();
const state = {
  status: undefined,
  shown: undefined, // the address on show, with its view and data
  search: "",
  error: undefined, // of the latest refresh
  notice: undefined, // how the latest change went
  discarding: undefined, // the change that awaits a yes
};
let timer, latest;

function address() {
  const [, name = "", query] = location.hash.match(/^#\/([a-z]*)\??(.*)/) ?? [];
  return { hash: location.hash, name: views.has(name) ? name : "", query: Object.fromEntries(new URLSearchParams(query)) };
}

async function refresh() {
  clearTimeout(timer);
  const here = (latest = address());
  abandonReads();
  const began = performance.now();
  const same = state.shown?.hash === here.hash;
  let status, data, error;
  try {
    status = await get("status");
    if (latest !== here) return;
    data = await views.get(here.name).load(here.query, status, same ? state.shown.data : undefined);
  } catch (e) {
    error = e;
  }
  if (latest !== here) return;
  if (status) rates.add((state.status = status));
  if (data || !same) state.shown = { ...here, data };
  state.error = error;
  draw();
  // A slow answer puts off the next request, so that an open page never burdens the store.
  const wait = Math.max(refreshMs, Math.min(3 * (performance.now() - began), 10_000));
  if (!document.hidden && error?.status !== 401) timer = setTimeout(refresh, wait);
}

function draw() {
  const focused = document.activeElement;
  render(state.error?.status === 401 ? html`<${SignIn} />` : html`<${Page} />`, document.getElementById("app"));
  if (!focused.isConnected) document.querySelector("main")?.focus({ preventScroll: true });
  document.title = `${views.get(state.shown.name).title} · plugbus`;
}

function change(action, body) {
  if (action !== "discard") return send(action, body);
  state.discarding = body;
  draw();
  document.querySelector("dialog").showModal();
}

async function send(action, body) {
  const notice = { tone: "" };
  try {
    const { count } = await post(action, body);
    const letters = `${plural(count, "dead letter")} of ${body.client}`;
    notice.text = { redrive: `Redrove ${letters}.`, discard: `Discarded ${letters}.`, pause: `Paused ${body.client}.`, resume: `Resumed ${body.client}.` }[action];
  } catch (error) {
    Object.assign(notice, { tone: "bad", text: `Could not ${action}: ${error.message}` });
  }
  state.notice = notice;
  setTimeout(() => {
    if (state.notice === notice) state.notice = undefined;
  }, noticeMs);
  await refresh();
}

// Typing makes one entry in the browser's history, however many letters it has.
function search(text) {
  state.search = text;
  history[address().name === "events" ? "replaceState" : "pushState"](null, "", to("events", { q: text }));
  latest = undefined; // a refresh under way is for the old address
  clearTimeout(timer);
  timer = setTimeout(refresh, typingMs);
}

function Page() {
  const { status, shown, error, notice } = state;
  const { title, tab = shown.name, View } = views.get(shown.name);
  const letters = status?.clients.reduce((sum, c) => sum + c.dead, 0);
  const link = (name, ...extra) => html`<a href=${to(name)} aria-current=${name === tab && "page"}>${views.get(name).title}${extra}</a>`;
  return html`
    <header>
      <span class="brand"><img src="assets/icon.svg" alt="" width="22" height="22" />plugbus</span>
      <nav aria-label="Views">${link("")}${link("events")}${link("dead", letters > 0 && html`<span class="badge bad">${count(letters)}</span>`)}</nav>
      <search>
        <input id="search" type="search" placeholder="Find by key, topic or ID" aria-label="Find events by key, topic or ID" aria-keyshortcuts="/"
          autocomplete="off" spellcheck=${false} value=${state.search} onInput=${(e) => search(e.target.value)}
          onKeyDown=${(e) => e.key === "Enter" && search(e.target.value)} />
        <kbd>/</kbd>
      </search>
      <span class="muted">${status && `${status.durable ? "durable store" : "in memory"}${status.allowChanges ? "" : " · read-only"}`}</span>
    </header>
    <main tabindex="-1">
      <h1>${title}</h1>
      ${error && html`<p class="alert" role="alert">${shown.data ? "This is out of date" : "This cannot be shown"}: ${error.message}. The page keeps trying.</p>`}
      ${shown.data && html`<${View} status=${status} rates=${rates} query=${shown.query} data=${shown.data} change=${change} />`}
    </main>
    <div role="status">${notice && html`<p class="notice ${notice.tone}">${notice.text}</p>`}</div>
    <${ConfirmDiscard} ...${state.discarding} />`;
}

function ConfirmDiscard({ client, all }) {
  const close = () => document.querySelector("dialog").close();
  const discard = () => {
    close();
    send("discard", state.discarding);
  };
  return html`
    <dialog aria-labelledby="question">
      <h2 id="question">Discard ${all ? "all dead letters" : "this dead letter"} of ${client}?</h2>
      <p>It will never handle ${all ? "these events" : "this event"}. This cannot be undone.</p>
      <span class="actions"><button id="keep" onClick=${close}>Keep</button><button id="confirm" class="danger" onClick=${discard}>Discard</button></span>
    </dialog>`;
}

function SignIn() {
  const submit = (e) => {
    e.preventDefault();
    setToken(e.target.elements.token.value);
    refresh();
  };
  return html`
    <form class="card padded sign-in" onSubmit=${submit}>
      <h2><label for="token">This console needs its token</label></h2>
      <p class="muted">It is the one that the app was started with. This tab keeps it until you close it.</p>
      ${hasToken() && html`<p class="alert" role="alert">That token is wrong.</p>`}
      <span class="actions"><input id="token" type="password" required autofocus /><button class="primary">Open</button></span>
    </form>`;
}

async function navigate() {
  const { name, query } = address();
  const moved = state.shown?.name !== name || state.shown.query.after !== query.after;
  if (name !== "flow") state.search = query.q ?? "";
  await refresh();
  if (moved) scrollTo(0, 0);
}

addEventListener("hashchange", navigate);
addEventListener("keydown", (e) => {
  if (e.key !== "/" || e.target.matches("input")) return;
  e.preventDefault();
  document.getElementById("search")?.select();
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
navigate();
