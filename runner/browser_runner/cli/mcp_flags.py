"""Playwright MCP's flags: those that have a meaning here, and why the others have none."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from browser_runner.errors import InputError

if TYPE_CHECKING:
    from browser_runner.run.plan import Plan

_OPTIONS = (
    click.option("--storage-state", type=Path, metavar="FILE", help="The same as --state."),
    click.option("--output-dir", type=Path, metavar="DIR", help="The same as --out."),
    click.option("--allowed-origins", multiple=True, metavar="A;B", help="The same as --allow for each."),
    click.option("--blocked-origins", multiple=True, metavar="A;B", help="Refuse these sites, even if allowed."),
    click.option("--viewport-size", metavar="WxH", help="The page's size in pixels. [default: 1280x720]"),
    click.option("--caps", multiple=True, metavar="vision", help="Add the tools that act at x,y, as on a canvas."),
    click.option("--isolated", is_flag=True, expose_value=False, help="Always so: no profile is kept."),
    click.option("--headless", is_flag=True, expose_value=False, help="Always so."),
)

REFUSED = {
    flag: reason
    for flags, reason in {
        "--browser --executable-path": "the sandbox has one browser, Chromium.",
        "--mobile": "name a phone with --device, such as 'Pixel 7'.",
        "--cdp-endpoint --cdp-header --cdp-timeout --endpoint --bind --extension --close-tabs-on-disconnect "
        "--background --no-tab-group --session-name --resume-session --session-color --profile-dir-name": (
            "a browser outside the sandbox would bypass the gate. To lend your own browser's login, use --grant SITE."
        ),
        "--user-data-dir": "a profile would put real logins in the sandbox. Store one with `runner session login`.",
        "--port --host --allowed-hosts --shared-browser-context": "this is for stdio. For HTTP, use `runner serve`.",
        "--allow-unrestricted-file-access --ignore-roots --file-paths": (
            "the sandbox sees none of your files. Give it some with --in PATH."
        ),
        "--ignore-https-errors": "certificates are always verified. Trust a private CA with --ca-file FILE.",
        "--proxy-server --proxy-bypass": "the browser's proxy is the gate. Give the gate yours in HTTPS_PROXY.",
        "--sandbox --no-sandbox": "Chromium's own sandbox is on, unless RUNNER_CHROMIUM_SANDBOX=false.",
        "--secrets --redact-url-params": "secrets stay outside the sandbox. Use --session NAME or --secret VAR=SITE.",
        "--config": "its settings could loosen the sandbox. Put sites and rules in a file for --policy.",
        "--init-page --init-script": "no code is added to pages. A policy's `tools` can name browser_evaluate.",
        "--grant-permissions": "the sandbox's browser grants the clipboard, and refuses every other permission.",
        "--block-service-workers": "it is not needed, since a service worker's requests pass the gate too.",
        "--no-webmcp": "it is not needed, since a page's own tools are never offered.",
        "--user-agent": "the browser uses the user agent that its login was made with.",
        "--idle-timeout": "use --timeout SECONDS.",
        "--timeout-action --timeout-navigation --timeout-settle": "the gate sees when a page has settled, and waits.",
        "--save-session --output-max-size": "only downloads and named results are kept. See --audit FILE.",
        "--codegen --test-id-attribute": "elements are named by refs. For code, use --save-job FILE.",
        "--snapshot-mode --snapshot-boxes --image-responses --console-level": (
            "replies have one form: inline and bounded. The tools' own arguments choose what they show."
        ),
    }.items()
    for flag in flags.split()
}


def playwright_options[Command: Callable[..., Any]](command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def explain_refusal(flag: str) -> None:
    if flag in REFUSED:
        raise InputError(f"{flag} is a flag of Playwright MCP that is not taken here: {REFUSED[flag]}\nRemove it.")


def as_run_options(given: Mapping[str, Any]) -> dict[str, Any]:
    options = dict(given)
    for theirs, ours in (("storage_state", "state"), ("output_dir", "out")):
        if (value := options.pop(theirs)) is not None:
            if options[ours] not in (None, value):
                raise InputError(f"--{theirs.replace('_', '-')} is another name for --{ours}. Keep one of them.")
            options[ours] = value
    origins = _split(options.pop("allowed_origins"), "--allowed-origins")
    return options | {"allow": (*options["allow"], *origins)}


def block_origins(plan: "Plan", lists: Iterable[str]) -> "Plan":
    from browser_runner_proxy.policy.schema import rule_from_table

    matches = [f"* {origin.rstrip('/')}/**" for origin in _split(lists, "--blocked-origins")]
    rules = [rule_from_table({"name": "blocked-origins", "match": match, "tier": "deny"}) for match in matches]
    for tunnel in plan.policy.tunnel:
        if any(tunnel.overlaps(rule.site) for rule in rules):
            raise InputError(f'--blocked-origins: the policy lists "{tunnel}" under tunnel. Remove it there.')
    return replace(plan, policy=replace(plan.policy, rules=(*plan.policy.rules, *rules)))


def wants_vision(lists: Iterable[str]) -> bool:
    names = {name.strip() for text in lists for name in text.split(",")}
    if names - {"vision"}:
        raise InputError("--caps: only vision is taken here. A policy's `tools` adds code, network and storage tools.")
    return bool(names)


def parse_viewport(text: str) -> tuple[int, int]:
    if found := re.fullmatch(r"\s*([1-9]\d{1,3})\s*[x,]\s*([1-9]\d{1,3})\s*", text, re.IGNORECASE | re.ASCII):
        return int(found[1]), int(found[2])
    raise InputError("--viewport-size: give a width and a height from 10 to 9999 pixels, such as 1280x720.")


def _split(lists: Iterable[str], flag: str) -> list[str]:
    from browser_runner_proxy.policy.sites import Site

    origins = [origin for text in lists for origin in re.split(r"[;,\s]+", text) if origin]
    try:
        for origin in origins:
            Site.parse(origin)
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None
    return origins
