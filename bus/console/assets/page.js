import { hasToken, setToken } from "./api.js";
import { compact, sum, to } from "./format.js";
import { html } from "./html.js";
import { Matches } from "./matches.js";
import { Time } from "./parts.js";

// What surrounds every view.
export function Page({ status, statusError, viewError, loading, visit, shown, search, changes, controls }) {
  const { view: { View }, query, data, memory } = shown;
  const error = statusError ?? viewError;
  const change = status?.allowChanges && controls.change; // a view without it draws no buttons
  return html`
    <${Header} status=${status} tab=${visit.view.tab ?? visit.name} search=${search} type=${controls.type} />
    <main tabindex="-1" class=${error ? "stale" : ""} aria-busy=${!error && (loading || !status)}>
      <h1>${visit.title}</h1>
      ${status && visit.name === "events" && html`<${Matches} status=${status} search=${search} />`}
      ${status && data && html`<${View} key=${shown.page} status=${status} query=${query} data=${data} memory=${memory} typed=${visit.query.q} ...${controls} change=${change} />`}
    </main>
    <div class="notices">
      <div role="status">${changes.notice && html`<${Notice} ...${changes.notice} dismiss=${() => changes.dismiss(changes.notice)} />`}</div>
      ${error && html`<${Stale} error=${error} hasData=${status && data} since=${statusError && status?.time} refresh=${controls.refresh} />`}
    </div>
    ${changes.question && html`<${Question} ...${changes.question} />`}`;
}

function Header({ status, tab, search, type }) {
  const clients = status?.clients ?? [];
  const link = (name, text, n, tone) => html`
    <a href=${to(name)} aria-current=${name === tab && "page"}>${text}${n > 0 && html`<span class="badge ${tone}">${compact(n)}</span>`}</a>`;
  const find = (e) => type(to("events", { q: e.target.value }));
  return html`
    <header>
      <span class="brand"><img src="assets/icon.svg" alt="" width="22" height="22" /><span>plugbus</span></span>
      <nav aria-label="Views">
        ${link("", "Overview")}
        ${link("events", "Events")}
        ${link("dead", "Dead letters", sum(clients, "dead"), "bad")}
        ${link("waiting", "Waiting", sum(clients, "waiting"), "warn")}
        ${link("timers", "Timers")}
      </nav>
      <search>
        <input id="search" type="search" placeholder="Find a key, ID, module or topic" aria-label="Find a key, ID, module or topic" aria-keyshortcuts="/"
          autocomplete="off" spellcheck=${false} value=${search} onInput=${find} onKeyDown=${(e) => e.key === "Enter" && find(e)} />
        <kbd>/</kbd>
      </search>
      <span class="store muted">${status && `${status.durable ? "durable store" : "in memory"}${status.allowChanges ? "" : " · read-only"}`}</span>
    </header>`;
}

const Notice = ({ tone = "", text, dismiss }) => html`
  <p class="notice ${tone}"><span>${text}</span>${tone && html`<button onClick=${dismiss}>Dismiss</button>`}</p>`;

const Stale = ({ error, hasData, since, refresh }) => html`
  <p id="stale" class="notice bad" role="alert">
    <span>
      <strong>${hasData ? "These figures are stale" : "This cannot be shown"}${since && html`, from <${Time} at=${since} />`}</strong>:${" "}
      ${error.message}. ${!error.permanent && "The page keeps trying."}
    </span>
    ${error.permanent && html`<button onClick=${refresh}>Try again</button>`}
  </p>`;

const showModal = (dialog) => dialog?.showModal();

function Question({ title, warning, verb, answer }) {
  const close = (value) => (e) => e.target.closest("dialog").close(value);
  return html`
    <dialog ref=${showModal} aria-labelledby="question" onClose=${(e) => answer(e.target.returnValue === "yes")}>
      <h2 id="question">${title}</h2>
      <p>${warning}</p>
      <span class="actions"><button id="keep" onClick=${close("no")}>Keep</button><button id="confirm" class="danger" onClick=${close("yes")}>${verb}</button></span>
    </dialog>`;
}

export function SignIn({ refresh }) {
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
