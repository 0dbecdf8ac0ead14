"""The policies that the service offers. A file is read again when it has changed, so none needs a restart."""

import stat
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from browser_runner.errors import InputError, SignInNeeded, reading
from browser_runner.mcp.options import McpOptions
from browser_runner.policy_tools.load import PolicyDraft, read_policy
from browser_runner.run.plan import Caller, make_plan, read_api_keys
from browser_runner.run.spec import RunSpec
from browser_runner.service.narrowing import cut_to
from browser_runner.store.database import Store
from browser_runner.terminal import say
from browser_runner_proxy.policy.sites import Site

_DEFAULT = "default"


@dataclass(frozen=True, slots=True)
class OfferedPolicy:
    """A policy that clients may name, and the operator's options that go with it."""

    name: str
    draft: PolicyDraft
    spec: RunSpec

    @property
    def sessions(self) -> tuple[str, ...]:
        return self.spec.session or self.draft.policy.session


class Policies:
    """`sources` are files and folders. With none, the options in `spec` alone make the policy `default`."""

    def __init__(self, sources: Sequence[Path], spec: RunSpec) -> None:
        self._sources = sources
        self._spec = spec
        self._read: dict[str, tuple[bytes | None, OfferedPolicy]] = {}
        self._logged: dict[str, str] = {}

    def names(self) -> list[str]:
        return list(self._files())

    def offer(self, name: str | None, sessions: Sequence[str] = ()) -> OfferedPolicy:
        """The named policy; else the only one; else the one with those sessions. Errors are worded for a client."""
        files = self._files()
        if name is None and len(files) == 1:
            [name] = files
        elif name is None and sessions:
            fitting = [each for each in files if self._has_sessions(each, sessions)]
            name = fitting[0] if len(fitting) == 1 else None
        if not files:
            raise InputError("The service has no policy yet. Ask its operator to add one.")
        if name is None or name not in files:
            problem = "The service has several policies" if name is None else f"The service has no policy {name!r}"
            raise InputError(f"--policy: {problem}. Name one of: {', '.join(files)}.")
        try:
            offer = self._offer(name, files[name])
        except InputError as error:
            # The earlier version may allow what the operator has just tried to forbid, so it is not used.
            self._log(name, error)
            raise InputError(
                f"The service's policy {name} has an error, which its log shows. Ask its operator."
            ) from None
        places = tuple(f"policy {name}: rule[{index}]" for index in range(len(offer.draft.rule_places)))
        return replace(offer, draft=replace(offer.draft, rule_places=places))

    def check(self, store: Store) -> None:
        """Raise InputError for what no run could start with. One broken file of a folder leaves the others in use."""
        offers = []
        for name, file in self._files().items():
            try:
                offers.append(offer := self._offer(name, file))
                _try_out(offer, store)
            except InputError as error:
                if file is None or file in self._sources:
                    raise
                self._log(name, error)
        for text, key in zip(self._spec.secret, read_api_keys(self._spec), strict=True):
            if not any(text in offer.spec.secret for offer in offers) and not self._has_folder():
                raise InputError(
                    f"--secret {key.variable}: with several policies, a secret goes to those that allow its site, "
                    f'and none does. Add "{key.site}" to the `allow` of one.'
                )

    def _log(self, name: str, error: InputError) -> None:
        if self._logged.get(name) != str(error):
            self._logged[name] = str(error)
            say(f"runner: policy {name} cannot be used: {error}")

    def _has_folder(self) -> bool:
        return any(source.is_dir() for source in self._sources)

    def _has_sessions(self, name: str, sessions: Sequence[str]) -> bool:
        with suppress(InputError):
            return set(self.offer(name).sessions) == set(sessions)
        return False

    def _files(self) -> dict[str, Path | None]:
        files: dict[str, Path | None] = {} if self._sources else {_DEFAULT: None}
        for source in self._sources:
            for file in sorted(source.glob("[!.]*.toml")) if source.is_dir() else [source]:
                if file.stem in files:
                    raise InputError(f"Clients name a policy by its stem, and two are {file.stem!r}. Rename one.")
                files[file.stem] = file
        return files

    def _offer(self, name: str, file: Path | None) -> OfferedPolicy:
        known_text, offer = self._read.get(name, (None, None))
        text = _text_of(file)
        if offer is None or text is None or text != known_text:
            spec = replace(self._spec, policy=file)
            draft = read_policy(
                file, allow=spec.allow, assets=spec.assets, private=spec.private, read=spec.read, write=spec.write
            )
            is_alone = len(self._sources) < 2 and not self._has_folder()
            offer = OfferedPolicy(name, draft, spec if is_alone else _with_own_secrets(spec, draft))
            self._read[name] = (text, offer)
            self._logged.pop(name, None)
        return offer


def _text_of(file: Path | None) -> bytes | None:
    """What shows whether a policy has changed. None if it cannot be read, and `read_policy` then says why."""
    with suppress(OSError):
        # Options never change, and a pipe can be read only once.
        return b"" if file is None or not stat.S_ISREG(file.stat().st_mode) else file.read_bytes()
    return None


def _with_own_secrets(spec: RunSpec, draft: PolicyDraft) -> RunSpec:
    """A secret or a client certificate allows its site, so a policy gets only those whose site it names."""

    def is_named(site: Site) -> bool:
        return any(cut_to(site, own) for own in draft.policy.allow if not own.is_everything)

    keys = zip(spec.secret, read_api_keys(spec), strict=True)
    with reading("--client-cert"):
        certificates = tuple(text for text in spec.client_cert if is_named(Site.parse(text.partition("=")[0])))
    return replace(spec, secret=tuple(text for text, key in keys if is_named(key.site)), client_cert=certificates)


def _try_out(offer: OfferedPolicy, store: Store) -> None:
    try:
        McpOptions.of(make_plan(offer.spec, store, caller=Caller.ATTENDED_PROGRAM, draft=offer.draft))
    except SignInNeeded as error:
        say(f"runner: policy {offer.name} cannot be used until a person signs in: {error}")
