import { unlock } from "./api.js";
import { form } from "./dialogs.js";
import { field, h, textInput } from "./dom.js";

export function unlockPage(problem, onUnlocked) {
  const fields = [
    field("Approver token", h("input", { name: "token", type: "password", required: true, autocomplete: "off" }), [
      "On the runner's machine, ", h("code", {}, "runner token --approver"), " prints it.",
    ]),
    field("Your name", textInput({ name: "name", maxlength: 100 }), "Optional. The audit log shows it with your answers."),
    h("label.check", {}, h("input", { name: "remember", type: "checkbox" }), "Stay unlocked on this device for 30 days"),
  ];
  const submit = async ({ token, name, remember }) => {
    await unlock({ token, name, remember: Boolean(remember) });
    onUnlocked();
  };
  const element = h("section.card.unlock", {},
    h("h1", {}, "Unlock the console"),
    problem && h("p.problem", { role: "alert" }, problem),
    form(fields, h("button.primary", { type: "submit" }, "Unlock"), submit));
  return { element };
}
