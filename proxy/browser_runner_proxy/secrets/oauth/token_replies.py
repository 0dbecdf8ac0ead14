"""Take the tokens out of a token endpoint's answer."""

import json
import re
from collections.abc import Callable, Collection
from typing import Any, Literal
from urllib.parse import parse_qsl, urlencode

from browser_runner_proxy.secrets.oauth.grants import REFRESH, role_in_grant
from browser_runner_proxy.secrets.values.classify import Classifier, Value, Why, replacing
from browser_runner_proxy.secrets.values.guesses import claims_of
from browser_runner_proxy.secrets.values.leaves import REPLY, Leaf, Rewrite, leaves_of, map_json

type Takes = Literal["tokens", "credentials", "all"]

# The role of a value that nothing explains starts with this.
OPAQUE = "opaque"
_STANDARD_FIELDS = ("access_token", "refresh_token", "id_token")
_LIFE_FIELDS = ("expires_in", "expiresIn")
_LONG_WORD = re.compile(r"[\w.~+/=-]{16}")
_FORM = re.compile(r"(\w+=[^&\s]*&)*access_token=\S+")
_PATH = ("", REPLY, REPLY)


def issued_by(endpoint: str | None) -> str:
    """The name of a token that is stored nowhere in the browser."""
    return f"token from {(endpoint or '').partition('?')[0]}"


def key_of(leaf: Leaf) -> str:
    return ".".join(leaf.path[len(_PATH) :])


def _is_taken(value: Value, takes: Takes) -> bool:
    if takes == "tokens":
        return value.why is Why.SENT or (value.is_credential and role_in_grant(value) in ("access", REFRESH, "id"))
    return value.is_credential or (value.shielded and takes == "all")


class TokenReply:
    """The body is JSON, or a form as some older servers send. Any other body holds no tokens.

    `tokens` are by role. `keys` name fields that are known to hold tokens, and `refresh_key` the one in which the
    request had its refresh token. Beyond those, it `takes` what is plainly a token, or each credential, or all secrets.
    """

    def __init__(
        self,
        body: str,
        classifier: Classifier,
        *,
        keys: Collection[str] = (),
        refresh_key: str | None = None,
        takes: Takes = "all",
    ) -> None:
        self.text = body = body.removeprefix("\ufeff")
        self._is_form = _FORM.fullmatch(body) is not None
        try:
            data = dict(parse_qsl(body, True)) if self._is_form else json.loads(body)
            self._data: Any = data if isinstance(data, dict | list | str) else {}
            self.leaves = leaves_of(self._map)
        except (ValueError, RecursionError):
            self._data, self.leaves = {}, []
        self._fields: dict[str, Any] = self._data if isinstance(self._data, dict) else {}
        known = {*_STANDARD_FIELDS, *keys}
        values = [
            value._replace(why=Why.SENT) if key_of(value.leaf) in known and value.why is not Why.READABLE else value
            for value in classifier.values(self.leaves)
        ]
        self._values = [value for value in values if value.leaf.text and _is_taken(value, takes)]
        self.tokens = self._by_role(refresh_key)

    def _map(self, rewrite: Rewrite) -> Any:
        return map_json(self._data, rewrite, _PATH)

    @property
    def is_harmless(self) -> bool:
        """Whether a body in which no token was found is understood, or has nothing in it as long as one."""
        return bool(self._data) or not _LONG_WORD.search(self.text.replace("\0", ""))

    @property
    def errors(self) -> set[str]:
        """OAuth's code for a refusal, with Entra's and Cognito's."""
        return {str(self._fields[name]) for name in ("error", "suberror", "__type") if self._fields.get(name)}

    def _by_role(self, refresh_key: str | None) -> dict[str, str]:
        def role(value: Value) -> str:
            if value.leaf.path[-1] == refresh_key:
                return REFRESH
            return role_in_grant(value) or ("other" if value.is_credential else OPAQUE)

        tokens: dict[str, str] = {}
        # The standard fields take the plain roles, and a token with no telling name is the access token.
        order = sorted(self._values, key=lambda v: (role(v) == OPAQUE, role(v) == "other", len(v.leaf.path)))
        for value in order:
            if value.leaf.text not in tokens.values() or key_of(value.leaf) in _STANDARD_FIELDS:
                plain = "access" if role(value) in ("other", OPAQUE) and "access" not in tokens else role(value)
                is_free = plain not in (*tokens, "other", OPAQUE)
                tokens[plain if is_free else f"{role(value)}/{key_of(value.leaf)}"] = value.leaf.text
        return tokens

    def life(self, now: float) -> float:
        """Seconds for which the access token is good, or 0 if that is not known."""
        try:
            for name in _LIFE_FIELDS:
                if name in self._fields:
                    return int(float(self._fields[name]))
            return float(claims_of(self.tokens.get("access", ""))["exp"] - now)
        except (ValueError, TypeError, KeyError, OverflowError):
            return 0

    def shown(self, stand_in: Callable[[str, str], str], life_left: float | None = None) -> str:
        """The body, with `stand_in(role, token)` in place of each token."""
        if not self.tokens:
            return self.text
        shown = {text: stand_in(role, text) for role, text in reversed(self.tokens.items())}
        data = self._map(replacing(self._values, lambda value: shown[value.leaf.text]))
        if life_left is not None:
            seconds = max(1, int(life_left))
            for name in set(_LIFE_FIELDS) & self._fields.keys():
                data[name] = str(seconds) if isinstance(data[name], str) else seconds
        return urlencode(data) if self._is_form else json.dumps(data)
