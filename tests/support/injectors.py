"""A CredentialInjector with a small browser in front of it and a function for a site, with no sockets."""

import base64
import json
import time
from dataclasses import replace

from browser_runner_proxy.http import Headers, HttpRequest, HttpResponse
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.sites import Site, parse_url
from browser_runner_proxy.secrets.cookies.cookie import Cookie
from browser_runner_proxy.secrets.cookies.headers import format_cookies, parse_set_cookie
from browser_runner_proxy.secrets.injector import CredentialInjector
from browser_runner_proxy.secrets.login import Login, OriginStorage
from browser_runner_proxy.secrets.stand_ins import random_text
from browser_runner_proxy.secrets.store import MemoryLoginStore, Snapshot

APP = "https://app.example.com"
SECRET = "Zq8vK2mXw9Lr4Tn7Bc5Hd3Jf"
NAVIGATION = {"sec-fetch-site": "none", "sec-fetch-dest": "document"}


def sites(*names):
    return tuple(Site.parse(name) for name in names)


def cookie(name="sid", value=SECRET, domain="app.example.com", **attributes):
    return Cookie(name, value, domain, **{"http_only": True, **attributes})


class SerialisingStore(MemoryLoginStore):
    """Like a vault, it gives back only what survives being written."""

    def update(self, change):
        def through_bytes(old):
            new = change(old)
            return old if new is old else Snapshot.from_bytes(new.to_bytes())

        return super().update(through_bytes)


def store_of(*cookies, on=("app.example.com",), **more):
    return SerialisingStore(Login(sites(*on), cookies, **more))


def stored(store):
    return {c.name: c.value for c in store.read().login.cookies}


def response(body=b"", status=200, headers=()):
    body = json.dumps(body) if isinstance(body, dict) else body
    pairs = headers.items() if isinstance(headers, dict) else headers
    return HttpResponse(status, Headers(pairs), body.encode() if isinstance(body, str) else body)


def setting(*lines):
    return response(headers=[("set-cookie", line) for line in lines])


class Browser:
    """`site` is a response, or an async function of the request. `seen` has the requests that reached it."""

    def __init__(self, store=None, site=None, allow=("*.example.com",), api_keys=()):
        self.site, self.seen, self.problems = site or response(), [], []
        self.injector = CredentialInjector(
            store, api_keys=api_keys, policy=Policy(allow=sites(*allow)), upstream=self, report=self.problems.append
        )
        self.state = self.injector.storage_state()
        self.jar = {c.key: c for c in map(Cookie.from_playwright, self.state["cookies"])}

    @property
    def cookies(self):
        return {c.name: c.value for c in self.jar.values() if not c.expired(time.time())}

    @property
    def sent_cookies(self):
        return self.seen[-1].headers.get("cookie")

    @property
    def said(self):
        return [problem.kind for problem in self.problems]

    async def fetch(self, request, purpose=None):
        self.seen.append(request)
        return await self.site(request) if callable(self.site) else self.site

    def request(self, url=APP, headers=NAVIGATION, *, method="GET", body=b"", omit=False):
        origin, target = parse_url(url)
        request = HttpRequest(method, origin, target, body=body.encode() if isinstance(body, str) else body)
        pairs = [(c.name, c.value) for c in self.jar.values() if c.fits(origin, request.path, time.time())]
        own = {"cookie": format_cookies(pairs)} if pairs and not omit else {}
        return replace(request, headers=Headers({**own, **headers}.items()))

    async def go(self, *args, site=None, credentials=True, **kwargs):
        self.site = site or self.site
        request = self.request(*args, **kwargs)
        self.injector.inspect(request)
        exchange = await self.injector.prepare(request, credentials=credentials)
        answer = exchange.reply or await self.finish(exchange, await self.fetch(exchange.request))
        self.signed_out = await self.injector.signs_out(exchange, answer)
        for line in () if kwargs.get("omit") else answer.headers.get_all("set-cookie"):
            received = parse_set_cookie(line, request.origin, request.path, time.time())
            self.jar[received.key] = received
        return answer

    @staticmethod
    async def finish(exchange, answer):
        if exchange.needs_whole(answer.status, answer.headers):
            return await exchange.whole(answer)
        headers = exchange.head(answer.status, answer.headers)
        chunks = (answer.body[at : at + 7] for at in range(0, len(answer.body), 7))
        body = b"".join(piece for chunk in chunks for piece in exchange.body(chunk)) + exchange.end()
        return HttpResponse(answer.status, headers, body)


def local(**entries):
    return OriginStorage(parse_url(APP)[0], entries)


def items(state):
    return {item["name"]: item["value"] for item in state["origins"][0]["localStorage"]}


def jwt(**claims):
    parts = (json.dumps(part).encode() for part in ({"alg": "HS256"}, {"sub": "demo", **claims}))
    return ".".join([*(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts), random_text(43)])
