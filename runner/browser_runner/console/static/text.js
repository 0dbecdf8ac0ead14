// Text from a page or a job. What takes no room, or would reorder its neighbours, is spelt out.

import { h } from "./dom.js";

const HIDDEN = /([\p{C}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}\u2800]|[^\P{Zs} ])\1*| {8,}/gu;
// Past this many, marks are plain text: a million elements would freeze the page.
const MOST_MARKS = 50;
const NAMES = {
  0x09: "tab", 0x0a: "↵", 0x20: "space", 0xa0: "no-break space", 0xad: "soft hyphen", 0x200b: "zero-width space",
  0x200c: "non-joiner", 0x200d: "joiner", 0x200e: "left-to-right mark", 0x200f: "right-to-left mark",
  0x202a: "left-to-right embedding", 0x202b: "right-to-left embedding", 0x202c: "end of direction",
  0x202d: "left-to-right override", 0x202e: "right-to-left override", 0x2060: "word joiner",
  0x2066: "left-to-right isolate", 0x2067: "right-to-left isolate", 0x2069: "end of isolate", 0xfeff: "zero-width space",
};

function spell(run) {
  const point = run.codePointAt(0);
  const count = [...run].length;
  const code = point === 0x0a || point === 0x20 ? "" : `U+${point.toString(16).toUpperCase().padStart(4, "0")}`;
  return [code, NAMES[point], count > 1 && `×${count}`].filter(Boolean).join(" ");
}

export function text(value) {
  // A browser sends each of a form's line breaks as CR LF.
  const source = String(value ?? "").replaceAll("\r\n", "\n");
  const element = h("span.text");
  let end = 0;
  for (const found of source.matchAll(HIDDEN)) {
    if (element.childElementCount >= MOST_MARKS) break;
    const isBreak = found[0][0] === "\n";
    element.append(source.slice(end, found.index), h(isBreak ? "span.break" : "mark", {}, spell(found[0])));
    if (isBreak) element.append("\n");
    end = found.index + found[0].length;
  }
  element.append(source.slice(end).replace(HIDDEN, (run) => `⟨${spell(run)}⟩`));
  return element;
}

// With the host set apart, and in the order in which it is written, whatever its script.
export function address(url) {
  const [, scheme = "", host = "", rest] = /^(?:(\w+:\/\/)([^/?#]*))?(.*)$/s.exec(url);
  return h("span.address", {}, h("span.muted", {}, scheme), h("b", {}, text(host)), text(rest));
}
