import { call } from "./api.js";
import { confirm, formDialog } from "./dialogs.js";
import { empty, field, h, pill, redrawnList, textInput, toast } from "./dom.js";
import { text } from "./text.js";
import { clock } from "./time.js";

const SOON = 86400;

export async function signIn(session) {
  const known = session && await call("GET", `sign-in?session=${encodeURIComponent(session)}`).catch(() => null);
  const values = known || { session, ttl: "7d" };
  const input = (name, more) => textInput({ name, value: values[name], ...more });
  const fields = [
    h("p.muted", {}, "You sign in yourself, in a clean browser that no agent has touched."),
    field("Session name", input("session", { required: true, readonly: Boolean(known), placeholder: "gitea" })),
    field("Address", input("url", { required: true, inputmode: "url", placeholder: "https://git.example.com/user/login" })),
    h("details", {},
      h("summary", {}, "More options"),
      field("Sites to keep", input("sites"), "Whose login is stored. By default, the site of the address."),
      field("Also reach", input("via", { placeholder: "sso.corp.example" }), "A single sign-on on a private network. Its login is not kept."),
      field("Keep for", input("ttl", { required: true }), "Such as 8h or 30d.")),
  ];
  formDialog(known ? "Sign in again" : "Sign in", fields, "Open the browser", async (form) => {
    location.hash = `#/run/${(await call("POST", "sign-in", form)).run_id}`;
  });
}

function revoke({ name }) {
  const explanation = ["The login of ", h("b", {}, text(name)), " is deleted, and its runs end. This does not sign out at the site."];
  confirm("Revoke this session?", explanation, "Revoke the session", async () => {
    await call("DELETE", `sessions/${encodeURIComponent(name)}`);
    toast("The session is revoked.");
  });
}

function row(session) {
  const facts = [
    session.sites.join(", "),
    session.account,
    session.shared ? "shared" : session.owner && `owned by ${session.owner}`,
    session.exclusive && "one run at a time",
    session.script && (session.script === "failed" ? "its sign-in script failed" : "has a sign-in script"),
    session.granted && "lent from a person's browser",
  ];
  return h("li.session", {},
    h("div.grow", {}, h("span.title", {}, text(session.name)), h("small", {}, text(facts.filter(Boolean).join(" · ")))),
    session.signed_out_at ? pill("signed out", "bad") : pill(clock("left", session.expires_at), session.endsSoon ? "wait" : "plain"),
    h("div.actions", {},
      h("button", { click: () => signIn(session.name), "aria-label": `Sign in again: ${session.name}` }, "Sign in again"),
      h("button.danger", { click: () => revoke(session), "aria-label": `Revoke ${session.name}` }, "Revoke")));
}

export function sessionsPage() {
  const list = h("ul.card.rows");
  const draw = redrawnList(list, row);
  const add = h("button.primary", { click: () => signIn() }, "New sign-in");
  const element = h("section", {},
    h("header.page-head", {}, h("h1.heading.grow", {}, "Sessions"), add),
    list,
    empty("No stored sessions", "Sign in once, and runs can use that login without ever holding it."));
  const update = (state) => draw(state.sessions.map((each) => ({ ...each, endsSoon: each.expires_at - state.now < SOON })));
  return { element, update };
}
