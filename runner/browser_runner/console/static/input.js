// A person's mouse, finger and keys, as messages for the live view. Places are fractions of the picture.

import { h } from "./dom.js";

const BUTTONS = ["left", "middle", "right"];
const HOLD_TO_DRAG = 350;
const TAP_SLACK = 8;
const MOVE_INTERVAL = 30;
const LONGEST_TEXT = 5000;
// A phone reports no Backspace in an empty field, so the field is never empty.
const PADDING = "    ";

const clamp = (value, least, most) => Math.min(most, Math.max(least, value));

// The sandbox is Linux, so a Mac's Command counts as Control.
const modifiers = (event) => event.altKey | ((event.ctrlKey || event.metaKey) << 1) | (event.shiftKey << 3);

export function pointer(canvas, send, onClick) {
  const box = () => canvas.getBoundingClientRect();
  const place = ({ clientX, clientY }) => ({
    x: clamp((clientX - box().x) / box().width, 0, 1),
    y: clamp((clientY - box().y) / box().height, 0, 1),
  });
  const mouse = (action, event, button = "none", clicks = 0) =>
    send({ type: "mouse", action, ...place(event), button, clicks, modifiers: modifiers(event) });
  const scroll = (event, dx, dy) => send({ type: "wheel", ...place(event), dx: clamp(dx, -9999, 9999), dy: clamp(dy, -9999, 9999) });
  const isDriving = () => canvas.closest(".driving");
  // A press is "undecided" while a finger may yet tap, "scroll" or "drag".
  let press = null;
  let last = { at: -Infinity, clicks: 0 };
  let movedAt = 0;

  function beginDrag() {
    press.kind = "drag";
    mouse("mousePressed", press.start, press.button, last.clicks);
  }

  canvas.addEventListener("pointerdown", (event) => {
    if (!isDriving() || !event.isPrimary || !BUTTONS[event.button]) return;
    canvas.setPointerCapture(event.pointerId);
    const isRepeat = event.timeStamp - last.at < 400 && Math.hypot(event.clientX - last.x, event.clientY - last.y) < TAP_SLACK;
    last = { at: event.timeStamp, x: event.clientX, y: event.clientY, clicks: isRepeat ? Math.min(3, last.clicks + 1) : 1 };
    press = { kind: "undecided", start: event, latest: event, button: BUTTONS[event.button] };
    if (event.pointerType !== "mouse") return;
    onClick();
    beginDrag();
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!event.isPrimary || event.timeStamp - movedAt < MOVE_INTERVAL) return;
    movedAt = event.timeStamp;
    // Passing over the picture is not yet taking over.
    if (!press) return last.clicks && mouse("mouseMoved", event);
    if (press.kind === "undecided") {
      if (Math.hypot(event.clientX - last.x, event.clientY - last.y) < TAP_SLACK) return;
      if (event.timeStamp - last.at > HOLD_TO_DRAG) beginDrag();
      else press.kind = "scroll";
    }
    const scale = canvas.width / box().width;
    if (press.kind === "drag") mouse("mouseMoved", event, press.button);
    else scroll(press.start, (press.latest.clientX - event.clientX) * scale, (press.latest.clientY - event.clientY) * scale);
    press.latest = event;
  });
  for (const name of ["pointerup", "pointercancel"]) {
    canvas.addEventListener(name, (event) => {
      if (!press || !event.isPrimary) return;
      if (press.kind === "undecided" && name === "pointerup") beginDrag();
      if (press.kind === "drag") mouse("mouseReleased", name === "pointerup" ? event : press.latest, press.button, last.clicks);
      press = null;
    });
  }
  canvas.addEventListener("wheel", (event) => {
    if (!isDriving() || event.ctrlKey) return;
    event.preventDefault();
    scroll(event, event.deltaX, event.deltaY);
  }, { passive: false });
  // These would take the focus from the keyboard's field, or open this browser's own menu.
  for (const name of ["mousedown", "contextmenu"]) canvas.addEventListener(name, (event) => isDriving() && event.preventDefault());
}

// An unseen field that takes the keys. It is no password field, which a browser might fill with the approver's token.
export function keyboard(send, onLeave) {
  const field = h("textarea.keys", {
    "aria-label": "Keyboard for the page. Shift+Escape leaves it.",
    autocomplete: "off", autocapitalize: "off", autocorrect: "off", spellcheck: "false", writingsuggestions: "false",
  });
  let sent = "";

  function reset() {
    field.value = sent = PADDING;
  }

  function stroke(key, number) {
    for (const down of [true, false]) send({ type: "key", down, key, code: key, number });
  }

  function onKey(event) {
    const down = event.type === "keydown";
    const isPaste = (event.ctrlKey || event.metaKey) && event.key.toLowerCase() === "v";
    const composes = event.isComposing || event.keyCode === 229 || ["Dead", "Unidentified"].includes(event.key);
    if (isPaste || composes) return;
    event.preventDefault();
    if (event.key === "Escape" && event.shiftKey) return onLeave();
    // AltGr, and a Mac's Option, choose a character.
    const isCharacter = event.key.length === 1 && (event.getModifierState("AltGraph") || event.altKey);
    send({ type: "key", down, key: event.key, code: event.code, number: event.keyCode & 255, modifiers: isCharacter ? 0 : modifiers(event) });
    if (down) reset();
  }

  // Phones and input methods rewrite the field, so what has changed is what is typed.
  function onInput(event) {
    const [was, is] = [[...sent], [...field.value]];
    let same = 0;
    while (same < was.length && was[same] === is[same]) same += 1;
    was.slice(same).forEach(() => stroke("Backspace", 8));
    const added = is.slice(same, same + LONGEST_TEXT).join("");
    if (added === "\n") stroke("Enter", 13);
    else if (added) send({ type: "text", text: added });
    if (event.isComposing) sent = field.value;
    else reset();
  }

  for (const name of ["keydown", "keyup"]) field.addEventListener(name, onKey);
  for (const name of ["input", "compositionend"]) field.addEventListener(name, onInput);
  for (const name of ["focus", "blur"]) field.addEventListener(name, reset);
  return field;
}
