// Runs in every frame before the page's own scripts, and lists what the page is still doing: see settle.py.
// Each activity is "kind:identity". A page can defeat this, which makes its own snapshot early or late and nothing else.
(() => {
  // Milliseconds.
  const SHORT = 1000; // Timers that set one another count together, so a loop soon stops being short.
  const DUE_SOON = 3000;
  const LEAST_STEP = 16;
  const WORTH_KNOWING = 100; // A shorter timer is cheaper to wait for than to tell from others.
  const LEAVING = 250;
  const BETWEEN_MESSAGES = 500;
  const BETWEEN_SHARED_MESSAGES = 30;
  const STARVED = 300;

  const { setTimeout: after, requestAnimationFrame: nextFrame } = window;
  const postTask = scheduler.postTask.bind(scheduler);
  const clock = performance.now.bind(performance);
  const origin = performance.timeOrigin;
  const now = () => origin + clock();

  // Replaces a method or a constructor. `around` gets a function that calls the original, the arguments, and `this`.
  function wrap(holder, name, around) {
    if (typeof holder?.[name] !== "function") return;
    holder[name] = new Proxy(holder[name], {
      apply: (original, self, given) => around((values = given) => Reflect.apply(original, self, values), given, self),
      construct: (original, given, made) => around((values = given) => Reflect.construct(original, values, made), given),
    });
  }

  // Changes to the document.

  const roots = new Set([new WeakRef(document)]);
  const numbers = new WeakMap();
  let lastNumber = 0;
  const looks = new Set(); // For each look that is under way, the nodes that have changed.
  const justFired = new Set(); // Timers. A change before the page is next idle is taken to be their doing.
  const numberOf = (node) => numbers.get(node) ?? (numbers.set(node, ++lastNumber), lastNumber);
  // A text editor's caret blinks for ever, and is no change to wait for.
  const isCaret = (element) => /(?:caret|cursors?)(?:-?layer)?(?:\s|$)/i.test(element.getAttribute("class") ?? "");
  const observer = new MutationObserver((all) => {
    const records = all.filter(({ type, target }) => type !== "attributes" || !isCaret(target));
    if (!records.length) return;
    for (const nodes of looks) for (const { target } of records) nodes.add(target);
    for (const { chain } of justFired) chain.changes = chain.changesBefore + 1;
    noteEffect();
  });
  const EVERYTHING = { subtree: true, childList: true, attributes: true, characterData: true };
  observer.observe(document, EVERYTHING);
  wrap(Element.prototype, "attachShadow", (attach) => {
    const root = attach();
    observer.observe(root, EVERYTHING);
    roots.add(new WeakRef(root));
    return root;
  });

  // Timers, animation frames and idle callbacks. A chain is an interval, or timers that set one another.

  const timers = new Map();
  const lastFired = new Map(); // The chain of the last timer of each name that was not short.
  let running = null; // The timer whose callback this is.

  // Many timers only expire a cache or flush a log. A timer's source is the call stack that set it, and each look
  // reports which sources fired to no effect. The effect of a timer is also that of the timers that led to it.

  const sourcesWithEffect = new Set();
  const sourcesWithNone = [];
  const noteEffect = () => running?.sources.forEach((source) => sourcesWithEffect.add(source));
  for (const [holder, names] of [
    [window, ["fetch", "open", "postMessage", "alert", "confirm", "prompt"]],
    [XMLHttpRequest.prototype, ["send"]],
    [HTMLElement.prototype, ["click", "focus", "blur"]],
  ]) {
    for (const name of names) wrap(holder, name, (call) => (noteEffect(), call()));
  }
  // Setting these is no mutation.
  const fieldValues = () =>
    Array.from(document.querySelectorAll("input, textarea, select"), (field) => [field.value, field.checked]).join();

  const handlesInput = () => window.event instanceof UIEvent || /^(?:input|change|submit|scroll)$/.test(window.event?.type);

  // A timer that input led to has none: a filter that has changed nothing three times may well do so the fourth.
  function sourceOfTimer(chain, delay) {
    if (chain.isOfInput || delay < WORTH_KNOWING || delay > DUE_SOON) return;
    let hash = running?.sources[0] ?? 0;
    for (const letter of String(new Error().stack)) hash = (Math.imul(hash, 31) + letter.charCodeAt(0)) | 0;
    return hash;
  }

  function judgeFirings() {
    for (const { chain, source } of justFired)
      if (source && !chain.changes && sourcesWithNone.length < 1000) sourcesWithNone.push(source);
    justFired.clear();
  }

  // Code that follows `await sleep()` runs some microtasks after the timer's callback.
  async function endCallback(timer, valuesBefore) {
    for (let turn = 0; turn < 30; turn++) await null;
    if (running !== timer) return;
    if (timer.source && fieldValues() !== valuesBefore) noteEffect();
    running = null;
  }

  function trackTimers(start, stop, family, { delayed = false, repeats = false } = {}) {
    wrap(window, start, (set, [callback, ...rest]) => {
      if (typeof callback !== "function") return set();
      const delay = Math.max((delayed && Number(rest[0])) || 0, LEAST_STEP);
      const chain = running?.chain ?? { beganAt: now(), changes: 0, isOfInput: handlesInput() };
      const name = `${Math.round(delay)}:${callback.name}`;
      const source = repeats ? undefined : sourceOfTimer(chain, delay);
      const sources = [...new Set([...(running?.sources ?? []), ...(source ? [source] : [])])];
      const timer = { chain, delay, repeats, name, source, sources, total: (running?.total ?? 0) + delay };
      function tracked(...values) {
        if (!repeats) timers.delete(family + id);
        Object.assign(chain, { changesBefore: chain.changes, changes: 0 });
        if (delay > SHORT && lastFired.size < 1000) lastFired.set(name, chain);
        if (!justFired.size) postTask(judgeFirings, { priority: "background" });
        justFired.add(timer);
        const valuesBefore = source && fieldValues();
        running = timer;
        try {
          return callback.apply(this, values);
        } finally {
          if (repeats) timer.total += SHORT;
          endCallback(timer, valuesBefore);
        }
      }
      const id = set([tracked, ...rest]);
      if (delay <= DUE_SOON) timers.set(family + id, timer);
      return id;
    });
    wrap(window, stop, (clear, [id]) => (timers.delete(family + id), clear()));
  }
  trackTimers("setTimeout", "clearTimeout", "timer", { delayed: true });
  trackTimers("setInterval", "clearInterval", "timer", { delayed: true, repeats: true });
  trackTimers("requestAnimationFrame", "cancelAnimationFrame", "frame");
  trackTimers("requestIdleCallback", "cancelIdleCallback", "idle");

  function* timerActivity(stepBegan, typed, idleSources) {
    for (const { chain, delay, repeats, total, name, source } of timers.values()) {
      const isOfStep = chain.beganAt >= stepBegan;
      const isIdle = idleSources.includes(source) && !sourcesWithEffect.has(source);
      if (isIdle) yield* isOfStep && (delay <= SHORT || typed) ? ["idle:"] : [];
      // A timer of just one second on a page that has just loaded is nearly always a clock.
      else if (isOfStep && origin >= stepBegan && delay === SHORT) yield* chain.changes ? [`background:${name}`] : [];
      else if (isOfStep && delay <= SHORT && (total <= SHORT || chain.changes)) yield `timer:${name}`;
      else if (delay <= SHORT) yield* chain.changes > 1 ? [`background:${name}`] : [];
      else if (isOfStep && !repeats && typed) yield `timer:${name}`; // A search box waits for the typing to end.
      else if (isOfStep && !repeats && lastFired.get(name)?.changes !== 0) yield `later:${name}`;
    }
  }

  // Work that the browser does for the page off its thread.

  const tasks = new Set();
  function trackTask(name) {
    const task = { name, beganAt: now() };
    noteEffect();
    tasks.add(task);
    return () => tasks.delete(task);
  }
  for (const [holder, names] of [
    [Scheduler.prototype, ["postTask"]],
    [Blob.prototype, ["text", "arrayBuffer", "bytes"]],
    [WebAssembly, ["compile", "compileStreaming", "instantiate", "instantiateStreaming"]],
    [window.SubtleCrypto?.prototype, ["decrypt", "deriveBits", "deriveKey", "digest", "encrypt", "generateKey"]],
    [window.Cache?.prototype, ["match", "put"]],
  ]) {
    for (const name of names) wrap(holder, name, (call) => call().finally(trackTask(name)));
  }
  for (const [holder, names, endings] of [
    [IDBFactory.prototype, ["open"], ["success", "error", "blocked"]],
    [IDBDatabase.prototype, ["transaction"], ["complete", "abort"]],
    [FileReader.prototype, ["readAsText", "readAsArrayBuffer", "readAsDataURL"], ["loadend"]],
  ]) {
    for (const name of names) {
      wrap(holder, name, (call, _, self) => {
        const [result, end] = [call(), trackTask(name)];
        for (const ending of endings) (result ?? self).addEventListener(ending, end, { once: true });
        return result;
      });
    }
  }

  // Channels: sockets, event streams, workers and streamed bodies. A message is owed a reply, and more may follow one.

  const channels = new Set();
  const channelOf = new WeakMap();
  const sharedScripts = new Set(); // The browser never reports the end of the request for one.
  const twins = new WeakMap();
  const address = (url) => URL.parse(url, document.baseURI)?.href ?? "";

  function open(ends, url, fields) {
    const name = address(url).replace(/^blob:.*|[?#].*|[\da-f-]{8,}/g, "");
    const channel = { name, pause: BETWEEN_MESSAGES, openedAt: now(), sentAt: 0, heardAt: 0, ...fields };
    noteEffect();
    channels.add(channel);
    channelOf.set(ends, channel);
    if (ends instanceof EventTarget) hear(ends, "message");
    return channel;
  }
  const listen = EventTarget.prototype.addEventListener;
  const heard = ({ currentTarget }) => { channelOf.get(currentTarget).heardAt = now(); };
  const hear = (ends, type) => listen.call(ends, type, heard);
  const close = (call, _, self) => (channels.delete(channelOf.get(self)), call());

  function send(call, [, options], self) {
    const channel = channelOf.get(self);
    noteEffect();
    if (channel) {
      channel.sentAt = now();
      for (const port of Array.isArray(options) ? options : (options?.transfer ?? [])) {
        if (twins.has(port)) {
          channelOf.set(twins.get(port), channel);
          hear(twins.get(port), "message");
        }
      }
    }
    return call();
  }

  wrap(window, "WebSocket", (make, [url]) => {
    const socket = make();
    const channel = open(socket, url, { fromSite: true, connecting: true });
    listen.call(socket, "open", () => Object.assign(channel, { connecting: false, heardAt: now() }));
    listen.call(socket, "close", () => channels.delete(channel));
    return socket;
  });
  wrap(window, "EventSource", (make, [url]) => {
    const source = make();
    open(source, url, { fromSite: true });
    hear(source, "open");
    source.addEventListener = (type, ...rest) => (hear(source, type), listen.call(source, type, ...rest));
    return source;
  });
  wrap(window, "Worker", (make, [url]) => {
    const worker = make();
    open(worker, url, { heardAt: now() });
    hear(worker, "error");
    return worker;
  });
  wrap(window, "SharedWorker", (make, [url]) => {
    const worker = make();
    sharedScripts.add(address(url));
    open(worker.port, url, { pause: BETWEEN_SHARED_MESSAGES });
    return worker;
  });
  wrap(window, "MessageChannel", (make) => {
    const pair = make();
    twins.set(pair.port1, pair.port2).set(pair.port2, pair.port1);
    return pair;
  });
  wrap(ReadableStreamDefaultReader.prototype, "read", (read, _, reader) =>
    read().then((result) => {
      const channel = channelOf.get(reader) ?? open(reader, "blob:");
      if (result.done) channels.delete(channel);
      channel.heardAt = now();
      return result;
    }),
  );
  wrap(WebSocket.prototype, "send", send);
  wrap(Worker.prototype, "postMessage", send);
  wrap(MessagePort.prototype, "postMessage", send);
  wrap(Worker.prototype, "terminate", close);
  wrap(EventSource.prototype, "close", close);
  wrap(ReadableStreamDefaultReader.prototype, "cancel", close);

  function* channelActivity(stepBegan, wroteAt) {
    for (const { name, pause, fromSite, connecting, openedAt, sentAt, heardAt } of channels) {
      // A site may push the result of a write that went by HTTP.
      const lastAt = Math.max(heardAt, fromSite ? wroteAt : 0);
      if (connecting ? openedAt >= stepBegan : sentAt >= stepBegan && sentAt >= heardAt) yield `reply:${name}`;
      else if (lastAt >= stepBegan && now() - lastAt < pause) yield `messages:${name}`;
    }
  }

  // Animations, and signs that the page waits. An animation that never ends, and that the step started, is one.

  const SHOWS_OR_HIDES = /^(?:opacity|visibility|display|transform|translate|scale|(?:max-)?(?:height|width))$/;
  const isShown = (element) => element?.checkVisibility({ opacityProperty: true, visibilityProperty: true });
  const BUSY = `[aria-busy=true], progress:indeterminate, [role=progressbar]:not([aria-valuenow]),
    :is([role=img], [role=status]):is([aria-label$="..."], [aria-label$="…"]), img:is([alt$="..."], [alt$="…"])`;
  const WAIT_TEXT = /^\s*[A-Z][a-z]+ing\b[^.…]{0,25}(?:\.\.\.|…)\s*$/; // Such as "Saving changes…".

  function* visualActivity(stepBegan, briefAnimations) {
    for (const reference of roots) {
      const root = reference.deref();
      if (!root) roots.delete(reference);
      for (const animation of root?.getAnimations() ?? []) {
        const { playState, startTime, transitionProperty, animationName = "", effect } = animation;
        if (playState !== "running" || (startTime !== null && origin + startTime < stepBegan - LEAST_STEP)) continue;
        const { endTime } = effect.getComputedTiming();
        if (endTime <= SHORT && SHOWS_OR_HIDES.test(transitionProperty ?? "opacity")) briefAnimations.push(animation);
        else if (endTime === Infinity && isShown(effect.target) && !isCaret(effect.target)) yield `spinner:${animationName}`;
      }
      for (const sign of root?.querySelectorAll(BUSY) ?? []) if (isShown(sign)) yield `busy:${sign.localName}`;
      const texts = root && document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
      for (let text; (text = texts?.nextNode()); )
        if (text.length < 100 && WAIT_TEXT.test(text.data) && isShown(text.parentElement)) yield `spinner:${text.data}`;
    }
  }

  // Skips animations to their end: once for each element in a step, or a show that restarts its own would race.
  const hurriedIn = new WeakMap();
  function hurry(animations, stepBegan) {
    const isFresh = ({ effect: { target }, playbackRate }) => target && playbackRate && hurriedIn.get(target) !== stepBegan;
    for (const animation of animations.filter(isFresh)) {
      hurriedIn.set(animation.effect.target, stepBegan);
      animation.finish();
    }
  }

  let leftAt = 0;
  window.navigation?.addEventListener("navigate", (event) => {
    noteEffect();
    if (!event.destination.sameDocument) leftAt = now();
  });

  // A background task runs only when the page has no other task ready, whatever queued it.
  const becomesIdle = () =>
    new Promise((resolve) => {
      postTask(() => resolve(true), { priority: "background" });
      after(resolve, STARVED, false);
    });
  const drawn = () =>
    new Promise((resolve) => {
      nextFrame(resolve);
      after(resolve, 100);
    });

  Object.defineProperty(window, Symbol.for("activity"), {
    async value({ stepBegan, typed, wroteAt, idleSources }) {
      let idle = await becomesIdle();
      const nodes = new Set();
      looks.add(nodes);
      if (window === top) await drawn(); // A frame that is out of sight is not drawn.
      idle &&= await becomesIdle();
      looks.delete(nodes);
      const animations = [];
      const activities = new Set([
        ...(document.readyState === "loading" || now() - leftAt < LEAVING ? ["loading:"] : []),
        ...(idle ? [] : ["script:"]),
        ...timerActivity(stepBegan, typed, idleSources),
        ...[...tasks].filter((task) => task.beganAt >= stepBegan).map((task) => `task:${task.name}`),
        ...channelActivity(stepBegan, wroteAt),
        ...visualActivity(stepBegan, animations),
        ...[...nodes].slice(0, 20).map((node) => `change:${origin}:${numberOf(node)}`),
      ]);
      if (animations.length) {
        // Only when nothing else is awaited, so that things happen in the order that they would have.
        if ([...activities].every((activity) => /^(?:idle|later|background):/.test(activity))) hurry(animations, stepBegan);
        activities.add("animation:");
      }
      const fired = { withEffect: [...sourcesWithEffect], withNone: sourcesWithNone.splice(0) };
      sourcesWithEffect.clear();
      return { activities: [...activities], sharedScripts: [...sharedScripts], fired };
    },
  });
})();
