"""Take the tokens out of a token endpoint's answer."""

import base64
import json
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, urlencode

from browser_runner_proxy.secrets.oauth.find_tokens import Token, map_tokens
from browser_runner_proxy.secrets.stand_ins import JWT

_LIFE_FIELDS = ("expires_in", "expiresIn")
_LONG_WORD = re.compile(r"[\w.~+/=-]{16}")
_FORM = re.compile(r"(\w+=[^&\s]*&)*access_token=\S+")


class TokenReply:
    """The body is JSON, or a form as some older servers send. Any other body holds no tokens."""

    def __init__(self, body: str) -> None:
        self.text = body = body.removeprefix("\ufeff")
        self._is_form = _FORM.fullmatch(body) is not None
        try:
            data = dict(parse_qsl(body, True)) if self._is_form else json.loads(body)
        except (ValueError, RecursionError):
            data = None
        self._data: dict[str, Any] = data if isinstance(data, dict) else {}
        self.tokens = self._find_tokens()

    @property
    def is_harmless(self) -> bool:
        """Whether a body in which no token was found is understood, or has nothing in it as long as one."""
        return bool(self._data) or not _LONG_WORD.search(self.text.replace("\0", ""))

    @property
    def error(self) -> object:
        return self._data.get("error")

    def _find_tokens(self) -> dict[str, str]:
        """By role. The standard fields are tokens whatever they look like."""
        tokens = {r: v for r in ("access", "refresh", "id") if isinstance(v := self._data.get(f"{r}_token"), str) and v}
        others: list[Token] = []

        def note(token: Token) -> str:
            others.append(token)
            return token.value

        map_tokens(self._data, note)
        for token in sorted(others, key=lambda token: token.role == "other"):
            if token.value not in tokens.values():
                role = "access" if token.role == "other" else token.role
                tokens["/".join((role, *token.place)) if role in tokens else role] = token.value
        return tokens

    def life(self, now: float) -> float:
        """Seconds for which the access token is good, or 0 if that is not known."""
        try:
            for name in _LIFE_FIELDS:
                if name in self._data:
                    return int(float(self._data[name]))
            if jwt := JWT.fullmatch(self.tokens.get("access", "")):
                return float(json.loads(base64.urlsafe_b64decode(jwt[1].split(".")[1] + "=="))["exp"] - now)
        except (ValueError, TypeError, KeyError, OverflowError):
            pass
        return 0

    def shown(self, stand_in: Callable[[str, str], str], life_left: float | None = None) -> str:
        """The body, with `stand_in(role, token)` in place of each token."""
        if not self.tokens:
            return self.text
        shown = {value: stand_in(role, value) for role, value in self.tokens.items()}
        data = map_tokens(self._data, lambda token: shown[token.value])
        data |= {name: shown[value] for name, value in self._data.items() if isinstance(value, str) and value in shown}
        if life_left is not None:
            seconds = max(1, int(life_left))
            data |= {n: str(seconds) if isinstance(data[n], str) else seconds for n in _LIFE_FIELDS if n in data}
        return urlencode(data) if self._is_form else json.dumps(data)
