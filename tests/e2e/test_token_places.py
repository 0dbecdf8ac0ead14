"""Refresh tokens in a rotating cookie and in IndexedDB, with a real browser and a server that allows no replay."""

import json
import secrets

import pytest

from tests.support.site import Response
from tests.support.state import cookie, write_state

PAGE = """<script>
const done = request => new Promise(resolve => request.onsuccess = () => resolve(request.result));
const users = async () => (await done(indexedDB.open("auth"))).transaction("users", "readwrite").objectStore("users");

async function signIn(inCookie) {
    const user = inCookie ? {} : await done((await users()).get("demo"));
    const body = new URLSearchParams(inCookie ? {} : {grant_type: "refresh_token", refresh_token: user.refreshToken});
    const tokens = await (await fetch("/token", {method: "POST", body})).json();
    if (!inCookie) {
        const renewed = {accessToken: tokens.access_token, refreshToken: tokens.refresh_token, at: new Date()};
        await done((await users()).put({...user, ...renewed}));
    }
    const me = await fetch("/me", {headers: {Authorization: `Bearer ${tokens.access_token}`}});
    return {user, tokens, me: await me.text()};
}
</script>"""

JOB = """
    import sys

    def run(page):
        page.goto(sys.argv[1])
        both = "inCookie => Promise.all([signIn(inCookie), signIn(inCookie)])"
        seen = [each for _ in range(2) for each in page.evaluate(both, sys.argv[2] == "cookie")]
        return {"me": [each["me"] for each in seen], "held": repr([seen, page.context.storage_state(indexed_db=True)])}
"""


@pytest.mark.parametrize("place", ["cookie", "IndexedDB"])
def test_a_rotating_token_lasts_from_run_to_run_and_stays_outside(runner, run_job, site, tmp_path, place):
    app, issued, replays = site(), [secrets.token_urlsafe(24) for _ in range(2)], []
    app.route("/", PAGE)
    app.route("/me", lambda request: "demo" if request.headers["authorization"] == f"Bearer {issued[-2]}" else "nobody")

    @app.route("/token")
    def token(request):
        if request.cookies.get("renew", request.form.get("refresh_token")) != issued[-1]:
            replays.append(request)
            return Response({"error": "invalid_grant"}, 400)
        issued.extend(secrets.token_urlsafe(24) for _ in range(2))
        if place == "cookie":
            line = f"renew={issued[-1]}; Path=/token; HttpOnly"
            return Response({"access_token": issued[-2]}, headers={"set-cookie": line})
        return {"access_token": issued[-2], "refresh_token": issued[-1]}

    user = {"id": "demo", "accessToken": issued[0], "refreshToken": issued[1]}
    store = {"name": "users", "autoIncrement": False, "keyPath": "id", "records": [{"value": user}], "indexes": []}
    origin = {
        "origin": app.origin,
        "localStorage": [],
        "indexedDB": [{"name": "auth", "version": 1, "stores": [store]}],
    }
    state = {"cookies": [cookie(app.host, "renew", issued[1], path="/token")], "origins": []}
    state = write_state(tmp_path / "state.json", state if place == "cookie" else {"cookies": [], "origins": [origin]})
    runner("session", "import", "spa", state, "--site", app, "--token-endpoint", app.url("/token")).check()

    values = [run_job(JOB, "--session", "spa", "--save-storage", args=[app.origin, place]).check().value for _ in "ab"]
    assert [value["me"][-1] for value in values] == ["demo", "demo"]
    assert (replays, len(issued) >= 10) == ([], True)
    assert not any(token in json.dumps(values) for token in issued)
    exported = runner("session", "export", "spa").stdout
    assert issued[-1] in exported
    assert place == "cookie" or "valueEncoded" in exported
