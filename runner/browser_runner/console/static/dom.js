// Elements are made here and nowhere else. A string only ever becomes a text node.

export function h(spec, attributes = {}, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

// Redraws only when the data has changed, so that focus and selection survive a refresh.
export function redrawn(element, draw) {
  let drawn;
  return (data) => {
    if (drawn !== (drawn = JSON.stringify(data ?? null))) fill(element, draw(data));
  };
}

// The same for a list: an item's element stays for as long as the item is unchanged.
export function redrawnList(list, draw) {
  let drawn = new Map();
  return (items) => {
    const keys = items.map((item) => JSON.stringify(item));
    const next = new Map(keys.map((key, index) => [key, drawn.get(key) ?? draw(items[index])]));
    for (const [key, element] of drawn) if (!next.has(key)) element.remove();
    [...next.values()].forEach((element, index) => {
      if (list.children[index] !== element) list.insertBefore(element, list.children[index] ?? null);
    });
    drawn = next;
  };
}

export const pill = (label, tone = "plain") => h(`span.pill.${tone}`, {}, label);

export const empty = (title, ...advice) => h("div.empty", {}, h("strong", {}, title), h("p", {}, advice));

export const field = (label, input, hint) => h("label.field", {}, h("span", {}, label), input, hint && h("small", {}, hint));

export const textInput = (attributes) =>
  h("input", { autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });

let toastTimer;
export function toast(message) {
  const element = fill(document.getElementById("toast"), message);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(element), 5000);
}
