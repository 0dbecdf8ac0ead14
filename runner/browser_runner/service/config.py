"""What the operator has decided. Policies are read once, at the start."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from browser_runner.errors import InputError, SignInNeeded
from browser_runner.mcp.options import McpOptions
from browser_runner.policy_tools.load import PolicyDraft, read_policy
from browser_runner.run.plan import Caller, make_plan, read_api_keys
from browser_runner.run.spec import RunSpec
from browser_runner.service.narrowing import cut_to
from browser_runner.settings import Settings
from browser_runner.store.database import Store
from browser_runner.terminal import say


@dataclass(frozen=True, slots=True)
class Offer:
    """A policy that clients may name, and the operator's options that go with it."""

    name: str
    draft: PolicyDraft
    spec: RunSpec


@dataclass(frozen=True, slots=True)
class Limits:
    pool: int
    max_runs: int
    max_queue: int
    max_disk: int
    grace: float


@dataclass(frozen=True, slots=True)
class Config:
    """`spec` has the options that the operator gave to every run."""

    settings: Settings
    spec: RunSpec
    offers: Mapping[str, Offer]
    limits: Limits

    def offer(self, name: str | None) -> Offer:
        if name is None and len(self.offers) == 1:
            [name] = self.offers
        if name is None or name not in self.offers:
            problem = "The service has several policies" if name is None else f"The service has no policy {name!r}"
            raise InputError(f"--policy: {problem}. Name one of: {', '.join(self.offers)}.")
        return self.offers[name]


def read_offers(files: Sequence[Path], spec: RunSpec, store: Store) -> dict[str, Offer]:
    """With no file, the flags alone make the policy `default`. Raises InputError for what no run could start with."""
    offers: dict[str, Offer] = {}
    for file in [*files] if files else (None,):
        name = file.stem if file else "default"
        if name in offers:
            raise InputError(f"--policy {file}: clients name a policy by its stem, and two are {name!r}. Rename one.")
        draft = read_policy(
            file, allow=spec.allow, assets=spec.assets, private=spec.private, read=spec.read, write=spec.write
        )
        offer = Offer(name, draft, spec if len(files) < 2 else _with_own_secrets(spec, draft))
        _try_out(offer, file, store)
        # From here on, errors go to clients, who are not told where the file is.
        slots = tuple(f"policy {name}: rule[{index}]" for index in range(len(draft.rule_places)))
        offers[name] = replace(offer, draft=replace(draft, rule_places=slots))
    for text, key in zip(spec.secret, read_api_keys(spec), strict=True):
        if not any(text in offer.spec.secret for offer in offers.values()):
            raise InputError(
                f"--secret {key.variable}: with several policies, a secret goes to those that allow its site, "
                f'and none does. Add "{key.site}" to the `allow` of one.'
            )
    return offers


def _with_own_secrets(spec: RunSpec, draft: PolicyDraft) -> RunSpec:
    named = [site for site in draft.policy.allow if not site.is_everything]
    keys = zip(spec.secret, read_api_keys(spec), strict=True)
    own = tuple(text for text, key in keys if any(cut_to(key.site, site) for site in named))
    return replace(spec, secret=own)


def _try_out(offer: Offer, file: Path | None, store: Store) -> None:
    try:
        spec = replace(offer.spec, policy=file)
        McpOptions.of(make_plan(spec, store, caller=Caller.ATTENDED_PROGRAM, draft=offer.draft))
    except SignInNeeded as error:
        say(f"runner: policy {offer.name} cannot be used until a person signs in: {error}")
