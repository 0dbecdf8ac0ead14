"""An OAuth server and a page that uses it, for a CredentialInjector with no sockets."""

import asyncio
import json
from urllib.parse import parse_qsl, urlencode

from browser_runner_proxy.policy.sites import parse_url
from browser_runner_proxy.secrets.login import OriginStorage
from browser_runner_proxy.secrets.stand_ins import random_text
from tests.support.injectors import APP, Browser, cookie, response, store_of

ENDPOINT = f"{APP}/token"
FORM = {"content-type": "application/x-www-form-urlencoded"}


class TokenServer:
    """Each refresh revokes both tokens. A refresh token that is used twice revokes the whole grant."""

    def __init__(self, in_cookie=False):
        self.in_cookie, self.issued, self.refreshes, self.revoked = in_cookie, [], 0, False
        self.arrived, self.proceed, self.fault = asyncio.Event(), asyncio.Event(), None
        self.proceed.set()
        self.rotate()

    def rotate(self):
        self.access, self.refresh = random_text(30), random_text(30)
        self.issued += [self.access, self.refresh]

    def store(self):
        if self.in_cookie:
            return store_of(cookie("renew", self.refresh, path="/token"), token_endpoint=ENDPOINT)
        tokens = json.dumps({"access_token": self.access, "refresh_token": self.refresh})
        return store_of(origins=(OriginStorage(parse_url(APP)[0], {"tokens": tokens}),), token_endpoint=ENDPOINT)

    async def __call__(self, request):
        await asyncio.sleep(0)
        if request.path != "/token":
            is_good = request.headers.get("authorization") == f"Bearer {self.access}" and not self.revoked
            return response(self.access) if is_good else response(status=401)
        self.refreshes += 1
        fields = dict(parse_qsl(request.headers.get("cookie") if self.in_cookie else request.body.decode()))
        self.revoked |= "code" not in fields and fields["renew" if self.in_cookie else "refresh_token"] != self.refresh
        if self.revoked:
            return response({"error": "invalid_grant"}, 400)
        self.rotate()
        self.arrived.set()
        await self.proceed.wait()
        if self.fault:
            raise self.fault
        body = {"access_token": self.access, "expires_in": 100}
        if self.in_cookie:
            return response(body, headers={"set-cookie": f"renew={self.refresh}; Path=/token; HttpOnly"})
        return response({**body, "refresh_token": self.refresh})


class Page(Browser):
    def __init__(self, store, server):
        super().__init__(store, server)
        self.tokens = json.loads(self.state["origins"][0]["localStorage"][0]["value"]) if self.state["origins"] else {}

    def form(self, **more):
        token = {"refresh_token": self.tokens["refresh_token"]} if "refresh_token" in self.tokens else {}
        return urlencode({"grant_type": "refresh_token", "client_id": "app", **token, **more})

    async def refresh(self, **more):
        answer = await self.go(ENDPOINT, FORM, method="POST", body=self.form(**more))
        self.tokens |= json.loads(answer.body)
        return answer.status

    async def call(self, url=f"{APP}/me", token="access_token", **kwargs):
        return await self.go(url, {"authorization": f"Bearer {self.tokens[token]}"}, **kwargs)
