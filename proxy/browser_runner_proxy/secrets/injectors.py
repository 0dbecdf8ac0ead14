"""A run's logins together. Each has an injector of its own, and a request is only ever handled by one."""

from collections.abc import Mapping, Sequence
from typing import Any

from browser_runner_proxy.http import HttpRequest
from browser_runner_proxy.secrets.injector import CredentialInjector


class Injectors:
    """The first also handles the sites that are no login's."""

    def __init__(self, injectors: Sequence[CredentialInjector]) -> None:
        self.all = injectors

    def for_request(self, request: HttpRequest) -> CredentialInjector:
        """The injector of the login whose site this is. At a token endpoint that logins share, the token decides."""
        if len(self.all) == 1:
            return self.all[0]
        owners = [each for each in self.all if each.covers(request.origin)] or self.all[:1]
        return next((each for each in owners[1:] if each.is_refresh(request)), owners[0])

    def is_token_refresh(self, request: HttpRequest) -> bool:
        return self.for_request(request).is_token_refresh(request)

    def has_misplaced_stand_in(self, request: HttpRequest) -> bool:
        """One login's stand-in is as useless at another's site as in a wrong place at its own."""
        return any(each.has_misplaced_stand_in(request) for each in self.all)

    def inspect(self, request: HttpRequest) -> None:
        for each in self.all:
            each.inspect(request)

    def conceal(self, text: str, mask: str) -> str:
        for each in self.all:
            text = each.conceal(text, mask)
        return text

    def environment(self) -> dict[str, str]:
        return {name: value for each in self.all for name, value in each.environment().items()}

    def storage_state(self, *, as_signed_in: bool = False) -> dict[str, Any]:
        """All the logins, with stand-ins in them. Of what two hold for a site that they share, the first's counts."""
        cookies: dict[object, Any] = {}
        origins: dict[str, Any] = {}
        for each in self.all:
            state = each.storage_state(as_signed_in=as_signed_in)
            for cookie in state["cookies"]:
                cookies.setdefault(
                    tuple(cookie.get(part) for part in ("name", "domain", "path", "partitionKey")), cookie
                )
            for stored in state["origins"]:
                origins.setdefault(stored["origin"], stored)
        return {"cookies": list(cookies.values()), "origins": list(origins.values())}

    def save_storage(self, hostile_state: Mapping[str, Any]) -> None:
        """Give each login its own sites' storage. Raises ValueError, which says why, if any of it is not saved."""
        failures = []
        for each in self.all:
            try:
                each.save_storage(hostile_state)
            except ValueError as error:
                failures.append(str(error))
        if failures:
            raise ValueError("; ".join(dict.fromkeys(failures)))
