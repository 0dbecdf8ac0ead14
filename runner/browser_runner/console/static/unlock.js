import { call, unlock } from "./api.js";
import { form } from "./dialogs.js";
import { field, fill, h, textInput } from "./dom.js";

export function unlockPage(problem, onUnlocked) {
  const command = h("code", {}, "runner token --approver");
  const stay = h("label.check", { hidden: true },
    h("input", { name: "remember", type: "checkbox" }), "Stay unlocked on this device for 30 days");
  call("GET", "unlock").then(({ tab_only }) => {
    stay.hidden = tab_only;
    if (tab_only) fill(command, "sudo runner token --approver");
  }, () => {}); // Unlocking says what is wrong.
  const fields = [
    field("Approver token", h("input", { name: "token", type: "password", required: true, autocomplete: "off" }), [
      "On the runner's machine, ", command, " prints it.",
    ]),
    field("Your name", textInput({ name: "name", maxlength: 100 }), "Optional. The audit log shows it with your answers."),
    stay,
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
