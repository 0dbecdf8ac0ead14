"""What a run says when its secrets make it differ from a plain browser. Each names a value, and quotes none."""

import shlex
from collections.abc import Callable, Sequence
from functools import lru_cache

from browser_runner_proxy.http import HttpRequest, Origin
from browser_runner_proxy.interfaces import Problem, ReportProblem

_CHECK = "`runner session check`"
_MAX_NAME = 100
_MAX_SAID = 10_000


def option_for(option: str, name: str) -> str:
    """Such as `--readable auth.token`, for the value "localStorage auth.token"."""
    return f"{option} {shlex.quote(name.partition(' ')[2][:_MAX_NAME])}"


def _readable(name: str) -> str:
    return f"If it is no secret, or the job may see it: {option_for('--readable', name)}"


class Notices:
    def __init__(self, report: ReportProblem, may_be_login: Callable[[str], bool]) -> None:
        self._report, self._may_be_login = report, lru_cache(maxsize=256)(may_be_login)
        self._said: set[Problem] = set()

    def _if_readable(self, name: str) -> str | None:
        """Nobody is advised to hand the login itself to a job."""
        is_stored = name.startswith(("cookie ", "localStorage ", "sessionStorage ", "IndexedDB "))
        return _readable(name) if is_stored and not self._may_be_login(name) else None

    def _once(self, problem: Problem) -> None:
        if problem not in self._said and len(self._said) < _MAX_SAID:
            self._said.add(problem)
            self._report(problem)

    def _about(self, request: HttpRequest, kind: str, message: str, *fixes: str | None) -> None:
        fix = "\n".join(filter(None, fixes)) or None
        self._report(Problem(kind, message, fix, "ok", request.method, request.origin.site, request.path))

    def replaced(self, request: HttpRequest, name: str) -> None:
        message = f"the answer held {name[:_MAX_NAME]}, and the job got a stand-in there"
        self._about(request, "secret_replaced", message, self._if_readable(name))

    def new_token(self, request: HttpRequest, name: str, *, is_logins: bool) -> None:
        message = f"the answer held a new token, {name.partition(' ')[2]}, and the job got a stand-in there"
        self._about(request, "secret_replaced", message, None if is_logins else _readable(name))

    def withheld(self, name: str) -> str:
        """Why a response was broken off."""
        why = f"the file holds {name[:_MAX_NAME]}, and a stand-in there would damage it, so it was broken off"
        return ". ".join(filter(None, [why, self._if_readable(name)]))

    def misplaced(self, request: HttpRequest, name: str, where: str, *, can_learn: bool) -> None:
        message = f"{where} holds the stand-in for {name[:_MAX_NAME]}, which is not swapped there"
        learn = f"If the app itself sends it there, {_CHECK} can add that place." if can_learn else None
        self._about(request, "stand_in_misplaced", message, learn, self._if_readable(name))

    def unknown_endpoint(self, request: HttpRequest, name: str, url: str) -> None:
        message = f"it holds the stand-in for the refresh token {name[:_MAX_NAME]}, and is no known token endpoint"
        fix = f"If the app renews its login there, give the session: --token-endpoint {shlex.quote(url)}"
        self._about(request, "stand_in_misplaced", message, fix)

    def misplaced_in_cookie(self, origin: Origin, name: str) -> None:
        message = f"a script copied the stand-in for {name[:_MAX_NAME]} into a cookie, where it is not swapped"
        self._once(Problem("stand_in_misplaced", message, self._if_readable(name), site=origin.site))

    def credential_removed(self, origin: Origin, what: str) -> None:
        message = f"{what[:_MAX_NAME]} was not sent: the site of a --secret takes no other credential"
        self._once(
            Problem("credential_removed", message, "If it is a key, give it with --secret too.", site=origin.site)
        )

    def rival_cookie(self, origin: Origin, name: str) -> None:
        message = f"the cookie {name[:_MAX_NAME]} was not sent: the site could take it for one of the login's"
        fix = "To use another account, give it as a session."
        self._once(Problem("credential_removed", message, fix, site=origin.site))

    def message_dropped(self, request: HttpRequest) -> None:
        message = "a WebSocket message was dropped: the site would have stored the stand-in in it"
        self._report(Problem("misplaced_stand_in", message, None, "refused", "WS", request.origin.site, request.path))

    def readable_credential(self, origin: Origin, name: str, header: str) -> None:
        message = f"a page sent {name[:_MAX_NAME]} as a credential, in the header {header}, and the job can read it"
        fix = f"To keep it outside: {option_for('--shield', name)}"
        self._once(Problem("readable_credential", message, fix, site=origin.site))

    def computed_credential(self, origin: Origin, names: Sequence[str]) -> None:
        message = (
            "the site refused an Authorization header that holds no stand-in. The page may have computed it from one, "
            f"such as that of {', '.join(name[:_MAX_NAME] for name in names[:5])}"
        )
        fix = f"{_CHECK} names the values that a page is known to compute with."
        self._once(Problem("computed_credential", message, self._if_readable(names[0]) or fix, site=origin.site))

    def in_clear(self, origin: Origin) -> None:
        message = f"the login was not sent to {origin}, which is plain HTTP"
        self._once(Problem("login_not_sent", message, f"To send it: --allow {shlex.quote(str(origin))}"))

    def cookie_refused(self, name: str) -> None:
        message = f"the browser refused the login's cookie {name[:_MAX_NAME]}, so the run did not start with it"
        self._once(Problem("cookie_refused", message))

    def dead_stand_in_saved(self, name: str) -> None:
        message = f"the page moved or copied {name[:_MAX_NAME]} in its storage, and its stand-in was saved there"
        self._once(Problem("stand_in_saved", message, self._if_readable(name)))

    def signed_out_during(self, request: HttpRequest) -> None:
        message = "the site had signed the login out. It is signed in again, but this request was not repeated"
        fix = "Look at the site, and run the job again."
        self._report(
            Problem("signed_out", message, fix, "incomplete", request.method, request.origin.site, request.path)
        )

    def turned_away(self, request: HttpRequest) -> None:
        message = "the site sent the browser to its sign-in page, though the login still works: it may lack a right"
        self._once(Problem("sign_in_page", message, None, "ok", request.method, request.origin.site, request.path))

    def maybe_signed_out(self, request: HttpRequest, sign: str, *, has_probe: bool) -> None:
        why = "the session's probe could not tell" if has_probe else "the login has no probe to confirm that"
        message = f"the site answered with {sign}, so it may have signed the login out; {why}"
        fix = f"{_CHECK} finds out, and gives the session a probe."
        self._once(Problem("maybe_signed_out", message, fix, "ok", request.method, request.origin.site, request.path))
