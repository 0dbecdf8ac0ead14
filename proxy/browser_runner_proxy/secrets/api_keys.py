"""API keys and HTTP Basic credentials that a job uses without holding them."""

import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from urllib.parse import unquote

from browser_runner_proxy.http import Headers, HttpRequest, Origin
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.secrets.cookies.cookie import from_wire, is_secure, to_wire
from browser_runner_proxy.secrets.scrubbing.scrubber import ANCHOR, Watchlist
from browser_runner_proxy.secrets.stand_ins import StandInIndex, random_text
from browser_runner_proxy.secrets.values.classify import MIN_SCRUBBED

# Where the SDKs of OpenAI, Anthropic, Azure and Google put a key.
USUAL_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
_KEY_PARAMETERS = {"api_key", "api-key", "apikey", "access_token"}
_NOT_FOR_KEYS = {"host", "cookie", "content-length", "transfer-encoding", "connection", "range", "accept-encoding"}
_MAX_LENGTH = 8192
_SPEC = re.compile(r"(?P<variable>[A-Za-z_]\w*)=(?P<site>[^,=]+)(?:,\s*header=(?P<header>[\w-]+))?", re.ASCII)
_CREDENTIAL = re.compile(r"(?P<scheme>[\w-]+ +)?(?P<value>\S+)")
_BASIC_CHALLENGE = re.compile(r"(^|,)\s*basic\b", re.I)
_EXAMPLE = 'Write it as "OPENAI_API_KEY=api.openai.com" or "MY_KEY=api.example.com,header=X-Key".'


@dataclass(frozen=True, slots=True)
class ApiKey:
    variable: str
    site: Site
    value: str = field(repr=False)
    header: str | None = None

    @classmethod
    def parse(cls, text: str, environ: Mapping[str, str]) -> "ApiKey":
        """No error quotes the text: people put the key itself there by mistake."""
        spec = _SPEC.fullmatch(text.strip())
        if not spec:
            raise ValueError(f"a secret is the name of a variable and a site.\n{_EXAMPLE}")
        try:
            site = Site.parse(spec["site"])
        except ValueError:
            raise ValueError(f'what follows "=" must be the site that takes the key.\n{_EXAMPLE}') from None
        variable, header = spec["variable"], spec["header"] and spec["header"].lower()
        if site.is_everything:
            raise ValueError(f"${variable} cannot go to every site.\n{_EXAMPLE}")
        if header in _NOT_FOR_KEYS:
            raise ValueError(f"the {header} header cannot carry a key.\n{_EXAMPLE}")
        value = environ.get(variable, "").strip()
        if not value:
            raise ValueError(f"${variable} is not set, or is empty.\nExport it in the shell that starts the runner.")
        if not value.isprintable() or not ANCHOR <= len(value) <= _MAX_LENGTH:
            raise ValueError(f"${variable} must be one line of {ANCHOR} to {_MAX_LENGTH} characters: the key alone.")
        return cls(variable, site, value, header)


class HeldKey:
    """A key, with its stand-in for one run."""

    def __init__(self, key: ApiKey, index: StandInIndex) -> None:
        self.key = key
        # A stand-in for "user:password" can be split like one. Some clients check the start of a model's key.
        prefix = re.match(r"(sk-(ant-)?)?", key.value)
        user = f"{random_text(16)}:" * (":" in key.value)
        self.stand_in = user + (prefix[0] if prefix else "") + index.new("x" * 40, f"--secret {key.variable}")
        # The origins that have asked for HTTP Basic credentials.
        self._challengers: set[Origin] = set()

    def may_go_to(self, origin: Origin) -> bool:
        return self.key.site.matches(origin) and (is_secure(origin) or self.key.site.scheme == "http")

    def accept_challenge(self, origin: Origin, headers: Headers) -> bool:
        """Whether a 401 asks for Basic credentials that this key can give. From then on they go unasked."""
        is_pair = ":" in self.key.value and self.key.header in (None, "authorization")
        if is_pair and self.may_go_to(origin) and _BASIC_CHALLENGE.search(headers.get("www-authenticate") or ""):
            self._challengers.add(origin)
            return True
        return False

    def basic_for(self, origin: Origin) -> str | None:
        return basic_header(self.key.value) if origin in self._challengers else None

    def watch(self, watchlist: Watchlist) -> None:
        watchlist.add(self.key.value, self.stand_in)
        if ":" in self.key.value:
            user, _, password = self.key.value.partition(":")
            secret = password if len(password) >= MIN_SCRUBBED else user if len(password) <= 1 else ""
            if len(secret) >= MIN_SCRUBBED:
                watchlist.add(secret, self.stand_in.partition(":")[2])

    def swap(self, name: str, text: str) -> str | None:
        """The header's real value, if it is this key's place and holds the stand-in and nothing else."""
        credential = _CREDENTIAL.fullmatch(text.strip())
        if not credential or name not in ((self.key.header,) if self.key.header else USUAL_HEADERS):
            return None
        scheme = credential["scheme"] or ""
        if credential["value"] == self.stand_in:
            return scheme + to_wire(self.key.value)
        pair = basic_pair(text.strip())
        return self._swap_basic(pair) if pair else None

    def _swap_basic(self, pair: str) -> str | None:
        user, _, password = pair.partition(":")
        if pair in (self.stand_in, f"{self.stand_in}:"):
            real = self.key.value + pair.removeprefix(self.stand_in)
        elif password == self.stand_in:
            real = f"{user}:{self.key.value}"
        else:
            return None
        return basic_header(real)


def basic_pair(header: str) -> str | None:
    """The "user:password" of a Basic header."""
    scheme, _, encoded = header.partition(" ")
    if scheme.lower() != "basic":
        return None
    try:
        return from_wire(base64.b64decode(encoded.strip(), validate=True).decode("latin-1"))
    except ValueError:
        return None


def basic_header(pair: str) -> str:
    return f"Basic {base64.b64encode(to_wire(pair).encode('latin-1')).decode()}"


def with_keys(request: HttpRequest, keys: Sequence[HeldKey], keep: Sequence[str] = ()) -> HttpRequest:
    """Put in the keys of the request's site, and take out every other credential but the headers to `keep`.

    With a key of its own, a job could hand what it has read to another account at that site.
    """
    places = {*USUAL_HEADERS, *(held.key.header for held in keys if held.key.header)}
    # Many servers read a header's underscores as dashes.
    places = {place.replace("_", "-") for place in places}
    unused = [held for held in keys if held.may_go_to(request.origin)]
    fields = []
    for name, text in request.headers:
        if name.lower().replace("_", "-") not in places or name.lower() in keep:
            fields.append((name, text))
            continue
        for held in unused:
            if real := held.swap(name.lower(), text):
                fields.append((name, real))
                unused.remove(held)
                break
    if not Headers(fields).get("authorization"):
        fields += [("Authorization", basic) for held in unused if (basic := held.basic_for(request.origin))][:1]
    return replace(request, headers=Headers(fields), target=_without_key_parameters(request))


def _without_key_parameters(request: HttpRequest) -> str:
    names = _KEY_PARAMETERS | ({"key"} if request.origin.host.endswith(".googleapis.com") else set())
    parts = request.query.split("&")
    kept = [part for part in parts if unquote(part.partition("=")[0]).lower() not in names]
    return request.target if kept == parts else f"{request.path}?{'&'.join(kept)}".removesuffix("?")
