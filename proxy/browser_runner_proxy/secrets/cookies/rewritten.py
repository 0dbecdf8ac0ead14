"""Put real tokens into the cookies that scripts write, as some sign-in libraries do after each refresh."""

from collections.abc import Callable, Iterable, Mapping

from browser_runner_proxy.secrets.cookies.cookie import Cookie
from browser_runner_proxy.secrets.cookies.jar import Jar
from browser_runner_proxy.secrets.cookies.swap import Rewritten
from browser_runner_proxy.secrets.oauth.grants import REFRESH, role_in_grant
from browser_runner_proxy.secrets.oauth.token_jar import Token
from browser_runner_proxy.secrets.values.guesses import role_of
from browser_runner_proxy.secrets.values.leaves import Leaf, chunked, map_cookies

type Resolve = Callable[[str], Token | None]


def rewritten_cookies(
    pairs: Iterable[tuple[str, str]], stored: Iterable[Cookie], login: Jar, own: Jar, resolve: Resolve
) -> dict[tuple[str, str], Rewritten]:
    """`pairs` are the request's cookies, and `stored` the login's that fit it. `resolve` reads a stand-in."""
    values, by_name = dict(pairs), {cookie.name: cookie for cookie in stored if cookie.http_only is False}
    stored_chunks = chunked(by_name)
    found: dict[tuple[str, str], Rewritten] = {}
    for name, chunks in chunked(values).items():
        if not all(login.key_of(chunk, values[chunk]) or own.key_of(chunk, values[chunk]) for chunk in chunks):
            originals = [by_name[chunk] for chunk in stored_chunks.get(name, ())]
            found |= _restored({chunk: values[chunk] for chunk in chunks}, originals, login, resolve)
    return found


def _restored(
    chunks: Mapping[str, str], originals: list[Cookie], login: Jar, resolve: Resolve
) -> dict[tuple[str, str], Rewritten]:
    """A token goes only to a leaf at which the stored cookie has it, or one of its kind.

    One that this run was issued may also be the whole of a cookie that is named for a token.
    """
    held = {value.leaf.path[2:]: value for value in (login.values_in(originals[0]) if originals else ())}
    missing = {path for path, value in held.items() if value.is_credential}

    def real(leaf: Leaf) -> str:
        token, old = resolve(leaf.text), held.get(leaf.path[2:])
        if token is None:
            return leaf.text
        if token.jar is not login.tokens:
            is_its_own_cookie = len(leaf.path) == 3 and role_of(leaf.label) is not None
            return token.value if is_its_own_cookie or (old and old.is_credential) else leaf.text
        is_same_kind = old and old.is_credential and (role_in_grant(old) == REFRESH) == (token.slot.role == REFRESH)
        if old and (old.leaf.text == token.value or (is_same_kind and token.was_issued)):
            missing.discard(leaf.path[2:])
            return token.value
        return leaf.text

    restored = map_cookies(chunks.items(), real, "")
    if restored == chunks:
        return {}
    # With a token of the job's own in it, the answer must not change the login that other runs share.
    keys = () if missing else tuple(cookie.key for cookie in originals)
    return {(name, chunks[name]): Rewritten(value, keys) for name, value in restored.items()}
