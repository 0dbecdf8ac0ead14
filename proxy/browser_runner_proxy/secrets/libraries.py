"""Where the common sign-in libraries send their tokens, by the issuer that a login's JWTs name."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from browser_runner_proxy.http import Headers, HttpRequest
from browser_runner_proxy.policy.sites import parse_url
from browser_runner_proxy.secrets.login import Login, Place, TokenEndpoint
from browser_runner_proxy.secrets.values.guesses import claims_of
from browser_runner_proxy.secrets.values.leaves import leaves_of, map_cookies, stored_leaves

# The value of a place that takes any of the login's access tokens.
ANY_ACCESS_TOKEN = "an access token"
_MAX_ISSUERS = 16
_ISSUER = re.compile(r"(https?://[\w.:-]+)((?:/[\w.-]+)*/?)")
_COGNITO = "AWSCognitoIdentityProviderService"
_COGNITO_FIELDS = ("ClientId", "AuthFlow", "AuthParameters.DEVICE_KEY", "DeviceKey", "UserContextData.EncodedData")
_CLERK_FIELDS = ("__clerk_api_version", "_clerk_js_version", "debug", "token", "tab_state")


class Issuer(NamedTuple):
    """A JWT's `iss`, and its `sid` if that is Clerk's."""

    url: str
    session: str = ""


def issuers_of(login: Login) -> tuple[Issuer, ...]:
    """Call this only for a new sign-in: later, a job could store a JWT that names any issuer."""
    leaves = [leaf for storage in login.origins for leaf in stored_leaves(storage)]
    leaves += leaves_of(lambda note: map_cookies(((c.name, c.value) for c in login.cookies), note, ""))
    found: dict[Issuer, None] = {}
    for claims in (claims_of(leaf.text) for leaf in leaves if leaf.text.startswith("eyJ")):
        if _ISSUER.fullmatch(url := str(claims.get("iss"))):
            session = str(claims.get("sid"))
            found[Issuer(url, session if re.fullmatch(r"sess_\w+", session) else "")] = None
    return tuple(found)[:_MAX_ISSUERS]


@lru_cache(maxsize=8)
def library_endpoints(issuers: tuple[Issuer, ...]) -> tuple[TokenEndpoint, ...]:
    return tuple(entry for issuer in issuers for entry in _table(issuer) if isinstance(entry, TokenEndpoint))


@lru_cache(maxsize=8)
def library_places(issuers: tuple[Issuer, ...]) -> tuple[Place, ...]:
    """Each is a call that only asks who is signed in."""
    return tuple(entry for issuer in issuers for entry in _table(issuer) if isinstance(entry, Place))


def _table(issuer: Issuer) -> Iterator[TokenEndpoint | Place]:
    try:
        origin, path = parse_url(issuer.url)
    except ValueError:
        return
    if issuer.session:  # Clerk
        yield TokenEndpoint(f"{origin}/v1/client/sessions/{issuer.session}/tokens", fields=_CLERK_FIELDS)
        yield from (TokenEndpoint(f"{origin}/v1/client*", False, method=method) for method in ("GET", "POST"))
    elif path.endswith("/auth/v1"):  # Supabase
        yield TokenEndpoint(f"{origin}{path}/token")
    elif origin.host == "securetoken.google.com":  # Firebase
        yield TokenEndpoint("https://securetoken.googleapis.com/v1/token")
        lookup = "https://identitytoolkit.googleapis.com", "POST", "/v1/accounts:lookup"
        yield Place(ANY_ACCESS_TOKEN, "body", "idToken", *lookup, _binding())
    elif origin.host.startswith("cognito-idp."):
        for action in ("InitiateAuth", "GetTokensFromRefreshToken"):
            yield TokenEndpoint(f"{origin}/", fields=_COGNITO_FIELDS, binding=_binding(f"{_COGNITO}.{action}"))
        yield Place(ANY_ACCESS_TOKEN, "body", "AccessToken", str(origin), "POST", "/", _binding(f"{_COGNITO}.GetUser"))
    elif entra := re.fullmatch(r"/([\w.-]+)/v2\.0/?", path):
        for tenant in (entra[1], "common", "organizations", "consumers"):
            yield TokenEndpoint(f"{origin}/{tenant}/oauth2/v2.0/token")
    elif re.search(r"/realms/[\w.-]+$", path):  # Keycloak
        yield TokenEndpoint(f"{origin}{path}/protocol/openid-connect/token")
    elif re.fullmatch(r"/oauth2/\w+", path) or origin.host.endswith(".okta.com"):
        yield TokenEndpoint(f"{origin}{path.rstrip('/') or '/oauth2'}/v1/token")
    elif issuer.url == f"{origin}/":  # Auth0
        yield TokenEndpoint(f"{origin}/oauth/token")


def _binding(amz_target: str | None = None) -> str:
    from browser_runner_proxy.secrets.places import binding_of  # Listing sessions need not load the request parser.

    headers = Headers([("x-amz-target", amz_target)] if amz_target else [])
    return binding_of(HttpRequest("POST", parse_url("https://any")[0], "/", headers), [])
