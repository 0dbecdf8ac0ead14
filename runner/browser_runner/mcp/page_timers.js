// Runs in every frame before the page's own scripts, to tell whether a short timer is about to change the page.
// A page can defeat it. That makes its own snapshot early or a little late, and nothing else.
(() => {
  // Milliseconds. Timers that set one another count together, so a loop soon stops being short.
  const SHORT = 1000;
  const LEAST_STEP = 10;
  const LEAVING = 250;
  const { setTimeout: after, requestAnimationFrame: nextFrame } = window;
  const now = () => performance.timeOrigin + performance.now();
  const pending = new Map(); // Short timers, by id.
  let soFar = 0; // The delays that led to the callback that is running.
  let leftAt = 0;

  // Code that follows `await sleep()` runs a few microtasks after the timer's callback.
  async function endChain() {
    for (let turn = 0; turn < 5; turn++) await null;
    soFar = 0;
  }

  const track = {
    apply(start, self, given) {
      const [callback, delay, ...rest] = given;
      if (typeof callback !== "function") return Reflect.apply(start, self, given);
      const total = soFar + Math.max(Number(delay) || 0, LEAST_STEP);
      let fired = 0;
      function tracked(...values) {
        pending.delete(id);
        soFar = total * ++fired;
        try {
          return callback.apply(this, values);
        } finally {
          endChain();
        }
      }
      const id = Reflect.apply(start, self, [tracked, delay, ...rest]);
      if (total <= SHORT) pending.set(id, { setAt: now(), total });
      return id;
    },
  };
  const untrack = {
    apply(stop, self, given) {
      pending.delete(given[0]);
      return Reflect.apply(stop, self, given);
    },
  };
  for (const name of ["Timeout", "Interval"]) {
    window[`set${name}`] = new Proxy(window[`set${name}`], track);
    window[`clear${name}`] = new Proxy(window[`clear${name}`], untrack);
  }
  window.navigation?.addEventListener("navigate", (event) => {
    if (!event.destination.sameDocument) leftAt = now();
  });

  // The browser never reports the end of the request for a shared worker's script.
  const workers = new Set();
  window.SharedWorker &&= new Proxy(SharedWorker, {
    construct(Worker, given, made) {
      workers.add(URL.parse(given[0], document.baseURI)?.href);
      return Reflect.construct(Worker, given, made);
    },
  });

  const isEnding = (animation) =>
    animation instanceof CSSAnimation &&
    animation.playState === "running" &&
    animation.effect.getComputedTiming().endTime <= SHORT;

  function isBusy(stepBegan) {
    // A timer of just one second on a page that has just loaded is nearly always a clock.
    const isNew = performance.timeOrigin >= stepBegan;
    const counts = ({ setAt, total }) => setAt >= stepBegan && !(isNew && total === SHORT);
    return document.readyState === "loading" || now() - leftAt < LEAVING || [...pending.values()].some(counts);
  }

  Object.defineProperty(window, Symbol.for("activity"), {
    async value(stepBegan) {
      if (window !== top) return { busy: isBusy(stepBegan), workers: [...workers] };
      for (let turn = 0; turn < 20 && isBusy(stepBegan); turn++) await new Promise((resolve) => after(resolve, 5));
      // Let the page draw what it has just received.
      await new Promise((resolve) => {
        nextFrame(() => after(resolve));
        after(resolve, 100);
      });
      return { busy: isBusy(stepBegan) || document.getAnimations().some(isEnding), workers: [...workers] };
    },
  });
})();
