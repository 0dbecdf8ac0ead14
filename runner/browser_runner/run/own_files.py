"""The files that the runner itself uses. A job may be given none that is secret, and may replace none at all."""

from pathlib import Path
from typing import TYPE_CHECKING

from browser_runner.settings import DATABASE_FILE, Settings, own_key_file

if TYPE_CHECKING:
    from browser_runner.run.spec import RunSpec
    from browser_runner.store.database import Store


def key_files(settings: Settings) -> list[Path]:
    keys = (settings.key_file, own_key_file(), settings.token_file, settings.approver_token_file)
    return _paths(*keys, settings.home / DATABASE_FILE)


def secret_files(spec: "RunSpec", store: "Store") -> list[Path]:
    """They include the files of every session's credentials command, whichever login this run has."""
    from browser_runner.sessions.vault import Vault

    certificates = [Path(option.partition("=")[2]).expanduser() for option in spec.client_cert]
    return [*_paths(spec.state), *certificates, *key_files(store.settings), *map(Path, Vault(store).script_files())]


def own_files(spec: "RunSpec", store: "Store") -> list[Path]:
    settings = store.settings
    others = _paths(spec.policy, spec.audit, spec.ca_file, settings.ca_file, settings.home)
    return [*secret_files(spec, store), *others]


def _paths(*given: object) -> list[Path]:
    return [path for path in given if isinstance(path, Path)]
