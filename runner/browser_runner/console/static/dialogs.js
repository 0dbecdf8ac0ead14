import { fill, h, toast } from "./dom.js";
import { steadyButton } from "./steady.js";

function open(title, content) {
  const dialog = h("dialog", { "aria-label": title, close: () => dialog.remove() });
  const cancel = h("button", { type: "button", click: () => dialog.close() }, "Cancel");
  document.body.append(fill(dialog, h("h2", {}, title), content(cancel, () => dialog.close())));
  dialog.showModal();
}

export function confirm(title, explanation, label, action) {
  open(title, (cancel, close) => [
    h("p", {}, explanation),
    h("div.actions", {}, cancel, steadyButton("button.danger.solid", label, () => {
      close();
      action().catch((error) => toast(error.message));
    })),
  ]);
}

// `submit` gets the form's values. If it fails, the form stays as it is, and says why.
export function form(fields, buttons, submit) {
  const problem = h("p.problem", { role: "alert" });
  const element = h("form", {
    submit: async (event) => {
      event.preventDefault();
      const button = element.querySelector("[type=submit]");
      button.disabled = true;
      await submit(Object.fromEntries(new FormData(element))).catch((error) => fill(problem, error.message));
      button.disabled = false;
    },
  }, fields, problem, h("div.actions", {}, buttons));
  return element;
}

export function formDialog(title, fields, label, submit) {
  open(title, (cancel, close) =>
    form(fields, [cancel, h("button.primary", { type: "submit" }, label)], (values) => submit(values).then(close)));
}
