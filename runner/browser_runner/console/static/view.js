// The live view: JPEG frames on a canvas, under the address that the gate saw.

import { openView } from "./api.js";
import { decode } from "./pictures.js";
import { fill, h, redrawn, textInput } from "./dom.js";
import { keyboard, pointer } from "./input.js";
import { steadyButton } from "./steady.js";
import { address, text } from "./text.js";

const PHONE = matchMedia("(max-width: 700px)");

function whereIs(tab) {
  if (tab?.address) return address(tab.address.origin + tab.address.path);
  return !tab || tab.blank ? h("span.muted", {}, "Blank page") : h("b.unconfirmed", {}, "The gate has not seen this page");
}

export class LiveView {
  constructor(runId) {
    const send = (message) => this.send(message);
    const give = (message) => this.isDriving && send(message);
    const part = (spec, draw, attributes) => {
      const element = h(spec, attributes);
      return { element, draw: redrawn(element, draw) };
    };
    const step = (to, label, sign) => h("button.quiet.driving-only", { "aria-label": label, title: label, click: () => give({ type: "step", to }) }, sign);
    this.runId = runId;
    this.canvas = h("canvas", { role: "img", "aria-label": "The run's browser", width: 1280, height: 720 });
    this.keys = keyboard(give, () => this.zoom.focus());
    this.zoom = h("button.quiet", { "aria-pressed": "false", click: () => this.toggleZoom() }, "Zoom");
    this.cover = h("div.cover", { role: "status" }, "Starting the browser…");
    this.screen = h("div.screen", {}, this.canvas, this.keys);
    this.parts = {
      banner: part("div.banner", (control) => this.banner(control)),
      tabs: part("div.tabs", ({ tabs, shown }) => tabs.length > 1 && tabs.map((tab) => this.tabButton(tab, shown))),
      where: part("div.where", whereIs, { title: "The address as the gate saw it, without its query" }),
      notices: part("div.notices", (data) => this.notices(data), { "aria-live": "polite" }),
      dialog: part("div.notices", (dialog) => dialog && this.dialog(dialog), { "aria-live": "polite" }),
    };
    const { banner, tabs, where, notices, dialog } = this.parts;
    const type = h("button.quiet.driving-only.touch-only", { click: () => this.keys.focus() }, "Keyboard");
    const bar = h("div.bar", {}, step("back", "Back", "←"), step("reload", "Reload", "↻"), where.element, type, this.zoom);
    const hint = h("p.hint.driving-only", {},
      h("span.mouse-only", {}, "Click the page to type in it. Shift+Esc gives you the keyboard back."),
      h("span.touch-only", {}, "Tap a field, then Keyboard. Hold to drag."));
    this.element = h("section.card.view", { "aria-label": "Live view" },
      banner.element, notices.element, dialog.element, tabs.element, bar, h("div.frame", {}, this.screen, this.cover), hint);
    pointer(this.canvas, give, () => this.isDriving && this.keys.focus({ preventScroll: true }));
    this.show({ tabs: [] });
  }

  get isConnected() {
    return this.socket?.readyState <= WebSocket.OPEN;
  }

  connect() {
    if (this.hasEnded || this.isConnected) return;
    this.socket = openView(this.runId);
    this.isFitted = false;
    this.socket.onmessage = ({ data }) => this.receive(JSON.parse(data));
    this.socket.onclose = () => this.hasEnded || this.pause("Connecting…");
  }

  close() {
    this.hasEnded = true;
    this.socket?.close();
  }

  end(notice) {
    if (this.hasEnded) return;
    this.close();
    this.pause(notice || "The run has ended.");
    this.element.classList.add("ended");
  }

  pause(notice) {
    this.show({ ...this.state, control: null, dialog: null });
    fill(this.cover, notice.split("\n").map((line) => h("p", {}, text(line))));
  }

  send(message) {
    if (this.socket?.readyState === WebSocket.OPEN) this.socket.send(JSON.stringify(message));
  }

  receive(message) {
    if (message.type === "state") this.show(message);
    else if (message.type === "ended") this.end(message.notice);
    else this.draw(message.jpeg).finally(() => this.send({ type: "drawn" }));
  }

  async draw(jpeg) {
    const { shown } = this.state;
    const image = await decode(jpeg);
    if (!image || shown !== this.state.shown || this.hasEnded) return;
    Object.assign(this.canvas, { width: image.width, height: image.height });
    this.canvas.getContext("2d").drawImage(image, 0, 0);
    image.close();
    if (this.state.control?.stage !== "saving") fill(this.cover);
  }

  show(state) {
    const { tabs, shown, control } = state;
    const tab = tabs.find(({ id }) => id === shown);
    // One tab's pixels must not stand under another's address.
    if (shown !== this.state?.shown) this.canvas.getContext("2d").clearRect(0, 0, this.canvas.width, this.canvas.height);
    if (control?.stage === "saving") fill(this.cover, control.kind === "teach" ? "Finishing…" : "Saving the sign-in…");
    else if (this.state?.control?.stage === "saving") fill(this.cover);
    this.state = state;
    this.isDriving = ["driving", "doubted"].includes(control?.stage);
    this.element.classList.toggle("driving", this.isDriving);
    this.keys.disabled = !this.isDriving;
    this.parts.banner.draw(control && { kind: control.kind, subject: control.subject });
    this.parts.tabs.draw({ tabs, shown });
    this.parts.where.draw(tab);
    this.parts.notices.draw({ problem: tab?.address?.problem, ...control });
    this.parts.dialog.draw(state.dialog);
    if (control && control.kind !== "takeover" && !this.isFitted) this.fit();
  }

  fit() {
    const within = (least, size, most) => Math.round(Math.min(most, Math.max(least, size)));
    const room = PHONE.matches ? innerHeight * 0.6 : innerHeight - 330;
    this.send({ type: "fit", width: within(280, this.screen.clientWidth, 1600), height: within(400, room, 1200) });
    this.isFitted = true;
  }

  toggleZoom() {
    this.zoom.setAttribute("aria-pressed", this.screen.classList.toggle("zoomed"));
  }

  banner(control) {
    if (!control) return null;
    if (control.kind === "takeover") {
      return h("p", {}, h("b", {}, "You have the page. "), "The agent's tools are locked, but it can read the page afterwards.");
    }
    if (control.kind === "teach") {
      return [
        h("p.grow", {}, h("b", {}, "Teach session ", text(control.subject), ". "), "Open the pages that the agent will need, and change nothing."),
        h("button.primary", { click: () => this.send({ type: "finish" }) }, "Done"),
      ];
    }
    return [
      h("p.grow", {}, h("b", {}, "Sign in for session ", text(control.subject), ". "), "No agent has touched this browser."),
      h("button.primary", { click: () => this.send({ type: "finish" }) }, "Save sign-in"),
    ];
  }

  tabButton(tab, shown) {
    const label = tab.address?.origin.replace(/^\w+:\/\//, "") ?? "New tab";
    return h("button", { "aria-pressed": String(tab.id === shown), click: () => this.send({ type: "tab", id: tab.id }) }, text(label));
  }

  notices({ problem, notice, stage, strangers = [] }) {
    const box = (content, button) => h("div.notice", {}, h("p.grow", {}, content), button);
    const trust = (origin) => {
      this.send({ type: "trust", origin });
      if (problem) this.send({ type: "step", to: "reload" });
    };
    const insist = () => this.send({ type: "finish", insists: true });
    return [
      problem && box(["This page did not load: ", text(problem), "."]),
      strangers.map((origin) => box(
        [address(origin), " is not one of this sign-in's sites, so no form is sent to it."],
        steadyButton("button", "Allow for this sign-in", () => trust(origin)))),
      notice && stage !== "saving" && box(text(notice.replaceAll("\n", " ")), stage === "doubted" && steadyButton("button", "Save as it is", insist)),
    ];
  }

  dialog(dialog) {
    const answer = dialog.asks_for_text && textInput({ "aria-label": "Your answer to the page" });
    const button = (label, accept) =>
      h("button.driving-only", { click: () => this.send({ type: "dialog", accept, text: answer ? answer.value : "" }) }, label);
    return h("div.notice", {}, h("p.grow", {}, h("b", {}, "The page says: "), text(dialog.text)), answer, button("Cancel", false), button("OK", true));
  }
}
