const visibleInterval = 1500;
const hiddenInterval = 5000;

// Poller repeats a request. It keeps its last value after a failure, unless the request was refused.
export class Poller {
  value = null;
  failure = null;
  // isOld is true while value was loaded for an earlier URL.
  isOld = false;
  readAt = null;
  #running = null;
  #options;

  // onOutcome is called after each request, and returns false to stop. A hidden tab is polled only if whileHidden is set.
  constructor(options) {
    this.#options = options;
  }

  async start(load, delay = 0) {
    this.#running?.abort();
    const { signal } = (this.#running = new AbortController());
    if (delay > 0) await sleep(delay);
    while (!signal.aborted) {
      const outcome = await load(signal, this.value).then(
        (value) => ({ value, failure: null, readAt: new Date() }),
        (failure) => ({ value: this.isOld || failure.isRefusal ? null : this.value, failure }));
      if (signal.aborted) return;
      Object.assign(this, outcome, { isOld: false });
      if (!this.#options.onOutcome()) return;
      await sleep(visibleInterval);
      if (document.hidden) await sleep(this.#options.whileHidden ? hiddenInterval - visibleInterval : null);
    }
  }
}

// sleep ends early when the tab is shown. With null it waits only for that.
function sleep(milliseconds) {
  const done = new AbortController();
  return new Promise((resolve) => {
    if (milliseconds !== null) setTimeout(resolve, milliseconds);
    document.addEventListener("visibilitychange", () => document.hidden || resolve(), { signal: done.signal });
  }).finally(() => done.abort());
}
