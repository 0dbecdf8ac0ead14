"""A run's policy, from its file and its flags."""

import re
import tomllib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from browser_runner.errors import InputError
from browser_runner_proxy.policy.model import Policy, Rule, Tier
from browser_runner_proxy.policy.schema import parse_match, parse_named_site, policy_from_table
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.policy.undo.template import UndoJob

MAX_FILE = 2 * 2**20


@dataclass(frozen=True, slots=True)
class PolicyDraft:
    """A policy that has been read, but not yet joined to the sites of its login."""

    policy: Policy
    # For error messages: where each rule was written.
    rule_places: tuple[str, ...] = ()
    # A file's own `allow` replaces the sites of the session.
    narrows_session: bool = False

    def finish(
        self, *, session_sites: Sequence[Site] = (), extra_sites: Sequence[Site] = (), has_login: bool = False
    ) -> Policy:
        """`extra_sites` have a secret of their own and are always allowed. `has_login` is for a `--state` file."""
        policy = self.policy.with_sites([*(() if self.narrows_session else session_sites), *extra_sites])
        with_secrets = [*session_sites, *extra_sites]
        if (has_login or with_secrets) and any(site.is_everything for site in (*policy.allow, *policy.assets)):
            raise InputError(
                '"*" allows every site, so a page could send what this run\'s login can read anywhere.\n'
                'Name the sites, such as "git.example.com", or run without the login.'
            )
        for tunnel in policy.tunnel:
            if any(map(tunnel.overlaps, with_secrets)):
                raise InputError(
                    f'tunnel: "{tunnel}" has a login or a secret in this run, and a tunnel can never carry one.\n'
                    "Move it to allow, or run without that login."
                )
        for rule, place in zip(policy.rules, self.rule_places, strict=True):
            if problem := _problem_with_site(rule, policy):
                raise InputError(f"{place}: {problem}")
        return policy


def read_policy(
    file: Path | None,
    *,
    allow: Iterable[str] = (),
    assets: Iterable[str] = (),
    private: Iterable[str] = (),
    read: Iterable[str] = (),
    write: Iterable[str] = (),
) -> PolicyDraft:
    draft = _read_file(file) if file else PolicyDraft(Policy())
    reads = _parse_flags("--read", read, partial(_flag_rule, Tier.READ))
    writes = _parse_flags("--write", write, partial(_flag_rule, Tier.WRITE))
    policy = replace(
        draft.policy,
        allow=draft.policy.allow + _parse_flags("--allow", allow, Site.parse),
        assets=draft.policy.assets + _parse_flags("--assets", assets, Site.parse),
        private=draft.policy.private + _parse_flags("--private", private, parse_named_site),
        rules=draft.policy.rules + reads + writes,
    )
    places = (*draft.rule_places, *(f"--{rule.tier} '{rule.match}'" for rule in reads + writes))
    return PolicyDraft(policy, places, draft.narrows_session)


def _parse_flags[T](flag: str, texts: Iterable[str], parse: Callable[[str], T]) -> tuple[T, ...]:
    try:
        return tuple(map(parse, texts))
    except ValueError as error:
        example = "" if "\n" in str(error) else f"\nFor example: {flag} 'POST git.example.com/*/*/issues/*/comments'"
        raise InputError(f"{flag}: {error}{example}") from None


def _flag_rule(tier: Tier, text: str) -> Rule:
    return Rule(*parse_match(text), tier)


def _read_file(file: Path) -> PolicyDraft:
    try:
        table = _read_toml(file)
        policy = policy_from_table(table)
        rules = tuple(_with_job_found(rule, index, file) for index, rule in enumerate(policy.rules))
    except OSError as error:
        raise InputError(f"{file}: cannot be read: {error.strerror}.\nGive --policy the path of a TOML file.") from None
    except ValueError as error:
        raise InputError(f"{file}: {error}") from None
    places = tuple(f"{file}: rule[{index}].match" for index in range(len(rules)))
    return PolicyDraft(replace(policy, rules=rules), places, narrows_session="allow" in table)


def _read_toml(file: Path) -> dict[str, Any]:
    with file.open("rb") as stream:
        data = stream.read(MAX_FILE + 1)
    if len(data) > MAX_FILE:
        raise ValueError(f"is over {MAX_FILE // 2**20} MiB, which is too large for a policy.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("is not UTF-8, as TOML must be.\nSave it again with the encoding UTF-8.") from None
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ValueError("is nested too deeply to be a policy.") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"is not valid TOML: {error}.\n{_advice(text, str(error))}") from None


def _advice(text: str, error: str) -> str:
    number = re.search(r"at line (\d+)", error)
    line = text.split("\n")[int(number[1]) - 1] if number else text.rstrip().rpartition("\n")[2]
    if re.search("[“”‘’]", line):
        return 'That line has curly quotes. Use straight ones: tier = "write"'
    if odd := re.search(r"[^\S \t\r]|[\u200b\ufeff\x00]|\r(?!$)", line):
        return (
            f"That line has the invisible character U+{ord(odd[0]):04X}. Save the file as plain UTF-8 text without it."
        )
    if "twice" in error or "overwrite" in error:
        return "Give each key once, and start each rule with [[rule]]."
    return 'A policy has lines such as: allow = ["git.example.com"]'


def _with_job_found(rule: Rule, index: int, file: Path) -> Rule:
    """An undo's job is named relative to the policy, and is run later from some other folder."""
    if not isinstance(rule.undo, UndoJob):
        return rule
    job = (file.parent / rule.undo.job).absolute()
    if not job.is_file():
        raise ValueError(f"rule[{index}].undo.job: there is no file {job}.\nGive its path from the policy's folder.")
    return replace(rule, undo=replace(rule.undo, job=str(job)))


def _problem_with_site(rule: Rule, policy: Policy) -> str | None:
    def is_among(sites: Sequence[Site]) -> bool:
        return any(rule.site.is_everything or rule.site.overlaps(site) for site in sites)

    if is_among(policy.tunnel):
        return (
            f'"{rule.site}" overlaps a tunnel, whose requests cannot be read, so the rule would not hold.\n'
            "Move the site from tunnel to allow, or narrow the rule."
        )
    if is_among(policy.allow) or (is_among(policy.assets) and not rule.tier.lets_through):
        return None
    allowed = ", ".join(map(str, policy.allow[:10])) or "none"
    return (
        f'the rule is for "{rule.site}", which is not an allowed site (allowed: {allowed}).\n'
        f"Correct the site and its port, or add it: allow = [\"{rule.site}\"], or --allow '{rule.site}'."
    )
