"""A small app with a password form and sessions that the test can end."""

import secrets

from tests.support.site import Response, redirect

FORM = "<form method=post action=/login><input name=user><input type=password name=password><button>Go</button></form>"
SCRIPT = """
    import os

    def run(page):
        page.fill("[name=user]", os.environ["USER_NAME"])
        page.fill("[name=password]", os.environ["PASSWORD"])
        page.click("button")
"""


class PasswordSite:
    """`/` needs the login, and shows `home`. `attempts` has the password of each attempt to sign in."""

    def __init__(self, server, home="<h1>Inbox</h1>"):
        self.server, self.url, self.name = server, server.url, server.name
        self.password = f"pa55 '{secrets.token_hex(8)}"
        self.sessions, self.attempts = set(), []
        server.route("/", lambda request: home if self.knows(request) else redirect("/login"))
        server.route("/login", FORM, method="GET")
        server.route("/login", self._sign_in, method="POST")

    def knows(self, request):
        return request.cookies.get("sid") in self.sessions

    def new_session(self):
        self.sessions.add(sid := secrets.token_hex(16))
        return sid

    def _sign_in(self, request):
        self.attempts.append(request.form["password"])
        if request.form["password"] != self.password:
            return FORM
        return Response("", 302, {"location": "/", "set-cookie": f"sid={self.new_session()}; HttpOnly"})
