"""The commands that the service runs for a client or an approver. It runs no other.

Each is the ordinary click command, in a process of the service's, so none is written twice. For a client, that
process sees only the runs that this client has started.
"""

from dataclasses import dataclass

from browser_runner.store.ids import looks_like_id
from browser_runner.web.tokens import Role

MAX_INPUT = 32 * 1024 * 1024

# A command line's options and arguments by click's names for them, still as text. A flag that is given is True.
type Params = dict[str, str | list[str] | bool]


@dataclass(frozen=True, slots=True)
class ServedCommand:
    """What may be given to a command besides flags, numbers and choices. Any other text could name a server's file.

    `file` names a file of the sender's, whose content becomes the command's stdin. With `takes_policy`, --policy
    names one of the service's. With `prints_paths`, a client is not shown the server's.
    """

    role: Role
    text: tuple[str, ...] = ()
    file: str | None = None
    takes_policy: bool = False
    prints_paths: bool = False
    # What a client is told besides, lest it take the output for more than it is.
    note: str = ""


_OWN_RUNS = "a client sees only the runs that it has started."
_TERMS = ("ttl", "account", "readable", "shield", "signed_out", "token_endpoint", "start_url")

SERVED = {
    "ps": ServedCommand(Role.CLIENT, note=_OWN_RUNS),
    "stop": ServedCommand(Role.CLIENT, ("run",), note=_OWN_RUNS),
    "audit show": ServedCommand(Role.CLIENT, ("run",)),
    "audit verify": ServedCommand(Role.CLIENT, file="file"),
    "policy learn": ServedCommand(Role.CLIENT, ("run",)),
    "policy explain": ServedCommand(
        Role.CLIENT,
        ("method", "url", "data", "content_type", "headers"),
        file="data_file",
        takes_policy=True,
        prints_paths=True,
        note="that is by the service's policy, which a client cannot change.",
    ),
    "status": ServedCommand(Role.CLIENT, prints_paths=True, note=_OWN_RUNS),
    "check": ServedCommand(Role.CLIENT, takes_policy=True, prints_paths=True),
    "approvals": ServedCommand(Role.APPROVER),
    "approve": ServedCommand(Role.APPROVER, ("question_ids",)),
    "deny": ServedCommand(Role.APPROVER, ("question_ids",)),
    "undo": ServedCommand(Role.APPROVER, ("run",)),
    "session list": ServedCommand(Role.APPROVER),
    "session import": ServedCommand(Role.APPROVER, ("name", "sites", *_TERMS), file="file"),
    "session rules": ServedCommand(Role.APPROVER, ("name",)),
    "session revoke": ServedCommand(Role.APPROVER, ("name", "sites")),
}


def names_stored_log(command: str, value: str) -> bool:
    """`audit verify` takes a run's id where it takes a file."""
    return command == "audit verify" and looks_like_id(value)
