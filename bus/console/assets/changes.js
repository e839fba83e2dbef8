import { post } from "./api.js";
import { count, plural } from "./format.js";
import { sleep } from "./poll.js";

const noticeMs = 6000; // how long good news shows; bad news stays until it is dismissed
const slowMs = 5000; // when to say that a change has no answer yet
const refreshWaitMs = 2000; // how long a button stays pending for the figures that show its change

const letters = { noun: "dead letter", gone: "already redriven or discarded, perhaps by another operator" };
const waiting = { noun: "waiting event", gone: "no longer waiting: handled, dead or given up meanwhile" };

// An action with a warning asks first.
const actions = {
  pause: { verb: "Pause", done: "Paused" },
  resume: { verb: "Resume", done: "Resumed" },
  redrive: { verb: "Redrive", done: "Redrove", ...letters },
  discard: { verb: "Discard", done: "Discarded", ...letters, warning: "The module will never handle what you discard. This cannot be undone." },
  retry: { verb: "Retry", done: "Retried", ...waiting },
  "give-up": { verb: "Give up", done: "Gave up", ...waiting, warning: "What you give up becomes a dead letter, and later events of its key can run." },
};

// Changes asks about the operator's changes, sends them, and tells how they went.
export class Changes {
  question; // awaits its answer
  notice; // of the latest change
  #page;

  constructor(page) {
    this.#page = page;
  }

  // asked is how many events the operator means, if the action is one on events.
  async make(name, body, asked) {
    const action = actions[name];
    const subject = (n) => (action.noun ? `${plural(n, action.noun)} of ${body.client}` : body.client);
    const request = `${action.verb} ${subject(asked)}`;
    const agreed = !action.warning || (await this.#ask({ title: `${request}?`, ...action }));
    if (!agreed) return;

    const slow = setTimeout(() => this.#tell({ tone: "warn", text: `${request}: no answer yet, so the outcome is unknown.` }), slowMs);
    const change = { action, subject, request, asked };
    const notice = await post(name, body).then((answer) => succeeded(change, answer.count), (error) => failed(change, error));
    clearTimeout(slow);
    this.#tell(notice);
    await Promise.race([this.#page.refresh(), sleep(refreshWaitMs)]);
  }

  dismiss(notice) {
    if (this.notice !== notice) return;
    this.notice = undefined;
    this.#page.draw();
  }

  async #ask(question) {
    const { promise, resolve } = Promise.withResolvers();
    this.question = { ...question, answer: resolve };
    this.#page.draw();
    const agreed = await promise;
    this.question = undefined;
    this.#page.draw();
    return agreed;
  }

  #tell(notice) {
    this.notice = notice;
    this.#page.draw();
    if (!notice.tone) setTimeout(() => this.dismiss(notice), noticeMs);
  }
}

function succeeded({ action, subject, request, asked }, done) {
  if (!action.noun || done >= asked) return { text: `${action.done} ${subject(done)}.` };
  const missed = asked - done;
  const were = missed === 1 ? "was" : "were";
  if (done === 0) return { tone: "warn", text: `${request}: nothing was done, as ${missed === 1 ? "it" : "they"} ${were} ${action.gone}.` };
  return { tone: "warn", text: `${action.done} ${subject(done)}. The other ${count(missed)} ${were} ${action.gone}.` };
}

function failed({ action, subject, request }, error) {
  if (error.lost) return { tone: "warn", text: `${request}: the outcome is unknown, as the answer was lost. It may have been done, so look before you try again.` };
  if (error.count > 0) return { tone: "bad", text: `${action.done} ${subject(error.count)}, and then failed: ${error.message}` };
  return { tone: "bad", text: `Could not ${request[0].toLowerCase()}${request.slice(1)}: ${error.message}` };
}
