// A button that acts only if it has stood still for a moment, so that it cannot get a press meant for what was there.
// The person's own scrolling is no movement. Coming back to the window counts as one.

import { h } from "./dom.js";

const STILL_FOR = 800;
const buttons = new Map();

function placeOf(button) {
  const box = button.getBoundingClientRect();
  const height = document.documentElement.scrollHeight;
  return { x: box.x + scrollX, y: box.y + scrollY, onScreen: box.y, size: box.width, height };
}

function hasMoved(was, is) {
  const differs = (key) => Math.abs(was[key] - is[key]) > 2;
  // A page that gets shorter scrolls by itself.
  return differs("x") || differs("y") || differs("size") || (differs("height") && differs("onScreen"));
}

// For how long the button has stood still.
function look(button) {
  const seen = buttons.get(button);
  const place = placeOf(button);
  if (!seen.place || hasMoved(seen.place, place) || document.hidden) seen.since = performance.now();
  seen.place = place;
  const time = performance.now() - seen.since;
  button.setAttribute("aria-disabled", time < STILL_FOR);
  return time;
}

setInterval(() => {
  for (const button of buttons.keys()) button.isConnected ? look(button) : buttons.delete(button);
}, 100);

function startOver() {
  for (const seen of buttons.values()) seen.place = null;
}
addEventListener("focus", startOver);
document.addEventListener("visibilitychange", startOver);

export function steadyButton(spec, label, action) {
  let pressedAt = null;
  const button = h(spec, {
    type: "button",
    "aria-disabled": "true",
    pointerdown: () => (pressedAt = performance.now()),
    keydown: (event) => event.repeat && event.preventDefault(),
    click: (event) => {
      // It must have been still since before the finger came down.
      const held = event.detail && pressedAt ? performance.now() - pressedAt : 0;
      pressedAt = null;
      if (buttons.has(button) && look(button) >= STILL_FOR + held) action();
    },
  }, label);
  buttons.set(button, {});
  return button;
}
