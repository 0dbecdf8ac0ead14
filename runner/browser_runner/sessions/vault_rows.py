"""A session's row in the database.

`facts` is readable without the key, and is the associated data of `sealed`: a login opens only under the name,
sites, owner and expiry that it was stored with. `revision` changes with every write. `epoch` changes when open
runs must end. `revoked_sites` holds revocations made without the key, until a write with the key carries them out.
`sealed` holds the login as one line of JSON, after a line with the sign-in script if there is one.
"""

import json
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

from browser_runner.errors import SignInNeeded
from browser_runner.sessions.script import SignInScript
from browser_runner.sessions.vault_info import SessionInfo, check_name
from browser_runner.store.database import Store
from browser_runner.store.ids import new_id

if TYPE_CHECKING:
    from browser_runner_proxy.secrets.store import Snapshot

_PURPOSE = "session"


@dataclass(frozen=True, slots=True)
class SessionRow:
    info: SessionInfo
    snapshot: "Snapshot"
    epoch: str
    script: SignInScript | None = None
    revision: str = ""
    needs_purge: bool = False


def subject(name: str) -> str:
    """Every change to a session is made in a transaction on this."""
    return f"session {name}"


def missing(name: str) -> SignInNeeded:
    return SignInNeeded(
        f"There is no session {name!r}: it has expired, was revoked, or was never stored.\n"
        f"Sign in with `runner session login {name} URL`. `runner session list` shows those that exist."
    )


def damaged(name: str) -> SignInNeeded:
    return SignInNeeded(
        f"The stored session {name!r} is damaged or was altered, and is left as it is.\n"
        f"Sign in again with `runner session login {name} URL`, or delete it with `runner session revoke {name}`."
    )


def parse_info(name: str, facts: str, revoked_sites: str) -> SessionInfo:
    """Not authenticated: only `load` proves the facts."""
    try:
        info = SessionInfo(**json.loads(facts))
        sites = tuple(site for site in info.sites if site not in revoked_sites.split())
        return replace(info, sites=sites, script_files=tuple(info.script_files))
    except (ValueError, TypeError):
        raise damaged(name) from None


def load_info(store: Store, name: str) -> SessionInfo:
    sql = "SELECT facts, revoked_sites FROM sessions WHERE name = ? AND expires_at > ?"
    for facts, revoked_sites in store.execute(sql, check_name(name), store.now()):
        return parse_info(name, facts, revoked_sites)
    raise missing(name)


def load(store: Store, name: str) -> SessionRow:
    from browser_runner.store.keys import Damaged
    from browser_runner_proxy.secrets.store import Snapshot

    sql = "SELECT epoch, revision, facts, revoked_sites, sealed FROM sessions WHERE name = ?"
    if not (rows := store.execute(sql, check_name(name))):
        raise missing(name)
    [(epoch, revision, facts, revoked_sites, sealed)] = rows
    try:
        script, _, login = store.keys.unseal(_PURPOSE, (name, facts), sealed).rpartition(b"\n")
        snapshot = Snapshot.from_bytes(login)
    except Damaged:
        raise damaged(name) from None
    except ValueError as error:
        raise SignInNeeded(f"Cannot read the session {name!r}: {error}.") from None
    info = parse_info(name, facts, revoked_sites)
    if info.expires_at <= store.now():
        raise missing(name)
    if revoked_sites:
        snapshot = snapshot.for_sites(site for site in snapshot.login.sites if str(site) in info.sites)
    return SessionRow(info, snapshot, epoch, _parse_script(script), revision, needs_purge=bool(revoked_sites))


def write(store: Store, row: SessionRow) -> SessionRow:
    """One statement, so a crash leaves the old row or the new."""
    name, facts, revision = row.info.name, json.dumps(asdict(row.info)), new_id()
    script = json.dumps(asdict(row.script)).encode() + b"\n" if row.script else b""
    store.execute(
        "INSERT INTO sessions VALUES (?, ?, ?, ?, ?, '', ?) ON CONFLICT (name) DO UPDATE SET epoch = excluded.epoch, "
        "revision = excluded.revision, expires_at = excluded.expires_at, facts = excluded.facts, "
        "revoked_sites = '', sealed = excluded.sealed",
        *(name, row.epoch, revision, row.info.expires_at, facts),
        store.keys.seal(_PURPOSE, (name, facts), script + row.snapshot.to_bytes()),
    )
    return replace(row, revision=revision, needs_purge=False)


def _parse_script(text: bytes) -> SignInScript | None:
    if not text:
        return None
    fields: dict[str, Any] = {key: tuple(it) if isinstance(it, list) else it for key, it in json.loads(text).items()}
    return SignInScript(**fields)
