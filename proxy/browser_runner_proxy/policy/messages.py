"""Which messages a client may send on a WebSocket."""

import re

from browser_runner_proxy.policy.decision import Decision
from browser_runner_proxy.policy.parsing.fields import JsonObject, Unreadable, looks_like_json, parse_json
from browser_runner_proxy.policy.parsing.paths import fold
from browser_runner_proxy.policy.rules import Tier
from browser_runner_proxy.policy.shape import has_token

_WORD = r"[A-Za-z_$][\w$./:-]{0,63}"
_KIND_KEYS = "type|action|event|op|cmd|command|method|msg|msg_type|kind"
# Up to where a message has said what kind it is: `{"type":"ping"`, Socket.IO's `42["ping"`, or STOMP's first line.
_OPENING = re.compile(
    rf"""\{{\s?(?:"jsonrpc":\s?"2\.0",\s?)?"(?:{_KIND_KEYS})":\s?"{_WORD}"
         |\d{{0,3}}\["{_WORD}"|[A-Z]{{3,12}}\n""",
    re.VERBOSE | re.ASCII,
)
# The same, where an id comes first.
_AFTER_ID = re.compile(rf'(\{{"id":\s?)(?:\d{{1,20}}|"[\w-]{{1,64}}")(,\s?"(?:{_KIND_KEYS})":\s?"{_WORD}")', re.ASCII)
# These kinds carry a call of any name.
_ANY_CALL = re.compile(
    r'(^|:\s?"|\[")(method|call|invoke|invocation|rpc|request|command|message|event|send)["\n]', re.I
)
_WHOLE = re.compile(rf'\d{{1,3}}[a-z]{{0,12}}|[A-Za-z]{{1,16}}|\{{\}}|\{{"(?:{_KIND_KEYS})":\s?\d{{1,3}}\}}', re.ASCII)


def admits_message(decision: Decision, message: bytes) -> bool:
    """Whether the client may send this on a WebSocket that was opened under this decision."""
    if decision.tier is not Tier.READ:
        return decision.tier is not Tier.DENY
    text = message.decode(errors="replace")
    return any(
        glob.matches(text) and _has_one_reading(message, str(glob)) for rule in decision.counted for glob in rule.send
    )


def send_pattern(message: bytes) -> str | None:
    """A `send` pattern for messages of this one's kind, with none of its data. None if it does not name its kind."""
    text = message[:256].decode(errors="replace")
    if _WHOLE.fullmatch(text):
        pattern = text
    elif opening := _OPENING.match(text):
        pattern = f"{opening[0]}*"
    elif opening := _AFTER_ID.match(text):
        pattern = f"{opening[1]}*{opening[2]}*"
    else:
        return None
    return (
        pattern
        if not (has_token(pattern) or _ANY_CALL.search(pattern)) and _has_one_reading(message, pattern)
        else None
    )


def _has_one_reading(message: bytes, pattern: str) -> bool:
    """`{"type":"ping"*` must admit neither a second "type" nor a second message after the first."""
    if not looks_like_json(message):
        # A NUL ends a STOMP frame.
        return b"\x00" not in message.rstrip(b"\x00\r\n") or "\x00" in pattern.rstrip("\x00")
    try:
        document = parse_json(message)
    except Unreadable:
        return False
    # In `{"id":*,"type":"ping"*`, the wildcard must not open an object that the "type" then belongs to.
    kind = re.search(rf'^\{{"id":\s?\*,\s?"({_KIND_KEYS})":\s?"({_WORD})"', pattern)
    if kind and (kind[1], kind[2]) not in document:
        return False
    waiting = [document]
    for value in waiting:
        if isinstance(value, JsonObject):
            if len({fold(name) for name, _ in value}) < len(value):
                return False
            # GraphQL over a WebSocket sends a mutation as it does a subscription.
            texts = [text for name, text in value if fold(name) == "query" and isinstance(text, str)]
            if "mutation" not in pattern and any(re.search(r"\bmutation\b", text) for text in texts):
                return False
            waiting += [member for _, member in value]
        elif isinstance(value, list):
            waiting += value
    return True
