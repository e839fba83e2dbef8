export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// Poll reads something again and again, one request at a time. It rests while the
// tab is hidden, and after an error that another request would only repeat.
export class Poll {
  #options;
  #timer;
  #reading;

  // read takes an abort signal, deliver gets { data } or { error }, and pauseMs
  // turns the time that a read took into the wait before the next.
  constructor(options) {
    this.#options = options;
  }

  // Gives up the read under way, so that the store stops working on it too.
  #stop() {
    clearTimeout(this.#timer);
    this.#reading?.abort();
  }

  after(ms) {
    this.#stop();
    this.#timer = setTimeout(() => this.now(), ms);
  }

  async now() {
    const { read, deliver, pauseMs } = this.#options;
    this.#stop();
    this.#reading = new AbortController();
    const { signal } = this.#reading;
    const began = performance.now();
    const result = await read(signal).then((data) => ({ data }), (error) => ({ error }));
    if (signal.aborted) return;
    if (!document.hidden && !result.error?.permanent) this.after(pauseMs(performance.now() - began));
    deliver(result);
  }
}
