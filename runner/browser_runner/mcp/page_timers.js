// Runs in every frame before the page's own scripts, to tell whether a short timer is about to change the page.
// A page can defeat it. That makes its own snapshot early or a little late, and nothing else.
(() => {
  const LONGEST_TIMER = 1000;
  const LONGEST_INTERVAL = 500;
  const ROUNDS_OF_A_LOOP = 3;
  const LEAVING = 250;
  const { setTimeout: after, requestAnimationFrame: nextFrame } = window;
  const now = () => performance.timeOrigin + performance.now();
  const pending = new Map(); // When each short timer was set, by its id.
  let rounds = 0; // How many timers in a row led to the one whose callback is running.
  let leftAt = 0;

  const track = (longest) => ({
    apply(start, self, [callback, delay, ...rest]) {
      if (typeof callback !== "function" || delay > longest) return Reflect.apply(start, self, [callback, delay, ...rest]);
      const round = rounds + (delay > 20 ? 1 : 0.25);
      const id = Reflect.apply(start, self, [function (...values) {
        pending.delete(id);
        rounds = round;
        // Reset in a later task, so that the code after `await sleep()` still counts as this timer's.
        after(() => { rounds = 0; });
        return callback.apply(this, values);
      }, delay, ...rest]);
      if (round <= ROUNDS_OF_A_LOOP) pending.set(id, now());
      return id;
    },
  });
  const untrack = {
    apply(stop, self, [id]) {
      pending.delete(id);
      return Reflect.apply(stop, self, [id]);
    },
  };
  window.setTimeout = new Proxy(setTimeout, track(LONGEST_TIMER));
  window.setInterval = new Proxy(setInterval, track(LONGEST_INTERVAL));
  window.clearTimeout = new Proxy(clearTimeout, untrack);
  window.clearInterval = new Proxy(clearInterval, untrack);
  window.navigation?.addEventListener("navigate", (event) => {
    if (!event.destination.sameDocument) leftAt = now();
  });

  const isEnding = (animation) =>
    animation instanceof CSSAnimation && animation.playState === "running" &&
    animation.effect.getComputedTiming().endTime <= LONGEST_TIMER;

  Object.defineProperty(window, Symbol.for("isBusy"), {
    async value(since) {
      const isBusy = () =>
        document.readyState === "loading" || now() - leftAt < LEAVING || [...pending.values()].some((at) => at >= since);
      if (isBusy()) return true;
      // Let the page draw what it has just received.
      if (window === top) await new Promise((resolve) => { nextFrame(() => after(resolve)); after(resolve, 100); });
      return isBusy() || document.getAnimations().some(isEnding);
    },
  });
})();
