"""A Django shop: its admin, and django-oauth-toolkit with a single-page app."""

import base64
import hashlib
import json
import secrets
import sqlite3
import time
from contextlib import closing

import httpx

from tests.support.apps.base import App


class DjangoAdmin(App):
    """`demo` is a superuser. The table shop_order has id, customer, total, status and note."""

    host = "shop.localhost"

    def start(self):
        self.spawn_asgi("shop.asgi:application")

    def log_in(self, client):
        client.get("/admin/login/")
        fields = {"username": self.username, "password": self.password}
        reply = client.post("/admin/login/", data={"csrfmiddlewaretoken": client.cookies["csrftoken"], **fields})
        assert reply.is_redirect, f"signing in answered {reply.status_code}"

    def sql(self, statement, *parameters):
        with closing(sqlite3.connect(self.folder / "shop.sqlite3", timeout=20)) as database, database:
            return database.execute(statement, parameters).fetchall()

    def create_order(self, customer):
        insert = "insert into shop_order (customer, total, status, note) values (?, 10, 'open', '') returning id"
        return self.sql(insert, customer)[0][0]


class OAuthApp(DjangoAdmin):
    """Refresh tokens rotate, and a reused one ends its whole family. Access tokens last until `expire_tokens`."""

    host = "oauth.localhost"

    @property
    def token_endpoint(self):
        return self.url("/o/token/")

    def log_in(self, client):
        super().log_in(client)
        verifier = secrets.token_urlsafe(48)
        challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("=")
        common = {"client_id": "spa", "redirect_uri": self.url("/app/")}
        query = {"response_type": "code", "code_challenge": challenge, "code_challenge_method": "S256"}
        code = httpx.URL(client.get("/o/authorize/", params=common | query).headers["location"]).params["code"]
        grant = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
        tokens = client.post("/o/token/", data=common | grant).raise_for_status().json()
        client.cookies.clear()
        return {"tokens": json.dumps({**tokens, "expires_at": int((time.time() + tokens["expires_in"]) * 1000)})}

    def expire_tokens(self):
        self.sql("update oauth2_provider_accesstoken set expires = '2000-01-01 00:00:00'")

    @property
    def refreshes(self):
        """The status of each refresh that reached the server, in order."""
        return [status for grant, status, _ in self._grants() if grant == "refresh_token"]

    @property
    def tokens(self):
        """Every access and refresh token that was ever issued."""
        return [token for _, _, tokens in self._grants() for token in tokens]

    def _grants(self):
        return map(json.loads, (self.folder / "grants.jsonl").read_text().splitlines())
