"""Drafting a policy from a run's audit events. Only what went through without a warning sign is left switched on."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from browser_runner.terminal import one_line
from browser_runner_proxy.policy.decision import Reason
from browser_runner_proxy.policy.drafts import ASSET_DESTINATIONS, draft_rule, rule_lines, suggested_tier, toml_value
from browser_runner_proxy.policy.near_miss import with_limits
from browser_runner_proxy.policy.schema import rule_from_table
from browser_runner_proxy.policy.shape import Shape, general_path
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.policy.tripwires.find import SAFE_METHODS
from browser_runner_proxy.policy.tripwires.trip import WAIVABLE
from browser_runner_proxy.policy.tripwires.words import words_in

type Event = Mapping[str, Any]

_PLAIN_ACTIONS = ("write", "read", "navigate", "websocket")
_NEEDS_NO_RULE = (
    Reason.BEACON,
    Reason.PREFETCH,
    Reason.TOKEN_REFRESH,
    Reason.MALFORMED,
    Reason.TOO_LARGE,
    Reason.STOPPED,
)
_BY_RULE = {Reason.RULE, Reason.TAUGHT}
_UNREACHABLE = (Reason.FORBIDDEN_ADDRESS, Reason.HOST_MISMATCH, Reason.TUNNEL_ONLY)


@dataclass
class _Use:
    """The requests that one drafted rule would cover."""

    site: str
    rule: dict[str, object]
    times: int = 0
    tripwires: set[str] = field(default_factory=set)
    doubts: set[str] = field(default_factory=set)
    notes: set[str] = field(default_factory=set)


class _Draft:
    def __init__(self) -> None:
        # For each key of the policy, its sites, and whether each was reached in that way.
        self.sites: dict[str, dict[str, bool]] = {"allow": {}, "assets": {}, "private": {}, "tunnel": {}}
        self.uses: dict[str, _Use] = {}
        self.beacons = 0

    def add(self, event: Event) -> None:
        site, reason = event.get("site"), event.get("reason")
        if event.get("action") == "run.start":
            self.sites["private"] |= dict.fromkeys(event.get("private", ()), True)
        elif not site or reason in _UNREACHABLE:
            return
        elif reason == Reason.TUNNEL:
            self.sites["tunnel"][site] = True
        elif reason == Reason.PRIVATE_ADDRESS:
            self.sites["private"].setdefault(site, False)
        elif reason in _NEEDS_NO_RULE:
            self.beacons += reason == Reason.BEACON
        elif event.get("method") and event.get("tier"):
            self._add_request(site, event)

    def _add_request(self, site: str, event: Event) -> None:
        methods = [event["method"], *event.get("also_methods", ())]
        is_safe, went = SAFE_METHODS.issuperset(methods), event["decision"] == "allowed"
        reasons = {event["reason"], event.get("asked_because")}
        is_off_site = not went and not reasons.isdisjoint((Reason.SITE_NOT_ALLOWED, Reason.ASSETS_READ_ONLY))
        is_asset = Reason.ASSETS in reasons or (is_safe and event.get("destination") in ASSET_DESTINATIONS)
        listed = self.sites["assets" if is_asset else "allow"]
        listed[site] = listed.get(site, False) or not is_off_site
        # Under a rule for any method, even an image is logged as a write.
        is_plain_read = event["tier"] in ("read", "write") and not (reasons & _BY_RULE and event.get("tripwires"))
        if not (is_safe and (is_off_site or is_plain_read)) and Reason.GRAPHQL_QUERY not in reasons:
            self._add_use(site, methods, event, reasons)

    def _add_use(self, site: str, methods: list[str], event: Event, reasons: set[str | None]) -> None:
        actions = [(name, (it,) if isinstance(it, str) else tuple(it)) for name, it in event.get("actions", {}).items()]
        path, tripwires = general_path(event["resource"]), event.get("tripwires", ())
        shape = Shape(tuple(methods), site, path, tuple(actions), tuple(event.get("graphql", ())))
        rule = draft_rule(shape, suggested_tier(shape, tripwires), tripwires)
        # A rule with no name may be a broad one, which says nothing about this request.
        is_classified = event["tier"] != "write" or event["action"] not in _PLAIN_ACTIONS or Reason.TAUGHT in reasons
        notes = set()
        if event["tier"] == "read" or (reasons & _BY_RULE and is_classified):
            rule["tier"] = event["tier"]
        elif rule["tier"] == "read" and not shape.roots:
            notes.add("Only its name says that it is a read")
        if (limits := event.get("limits")) and rule["tier"] in ("read", "write"):
            rule = with_limits(rule, limits)
            notes.add(f'It keeps the limits of the rule "{limits["rule"]}"')
        if event["action"] not in _PLAIN_ACTIONS and event["tier"] != "high":
            rule = {"name": event["action"], **rule}
        # Where one script does everything, what tripped must not take the everyday work with it.
        key = repr([*(rule.get(name) for name in ("match", "fields", "graphql", "uploads")), event.get("tripwires")])
        use = self.uses.setdefault(key, _Use(site, rule))
        use.times += 1
        use.notes |= notes
        use.tripwires.update(event.get("tripwires", ()))
        use.doubts.update(_doubts(event, reasons))


def _doubts(event: Event, reasons: set[str | None]) -> Iterator[str]:
    if event["decision"] != "allowed":
        yield f"was refused ({event['reason']})"
    is_held = event["tier"] in ("high", "deny")
    if (is_held or Reason.TAUGHT in reasons) and (tripwires := event.get("tripwires")):
        yield f"tripped on {', '.join(tripwires)}"
    if is_held and Reason.RULE in reasons:
        yield f"matched a {event['tier']} rule"


def learn(run_id: str, events: Iterable[Event], *, actor: str, task: str | None, session: str | None) -> str:
    draft = _Draft()
    for event in events:
        draft.add(event)
    allowed = {site for site, reached in draft.sites["allow"].items() if reached}
    draft.sites["assets"] = {site: reached for site, reached in draft.sites["assets"].items() if site not in allowed}

    sessions = (session or "").split(", ")
    lines = [
        f"# Drafted from run {run_id}. Read it before you use it: a write rule says that the change can be undone.",
        "# What was refused, or set off a tripwire, is commented out.",
        *(
            f"{key} = {toml_value(text)}"
            for key, text in [("actor", actor), ("task", task), ("session", sessions if len(sessions) > 1 else session)]
            if text
        ),
    ]
    for key, sites in draft.sites.items():
        if sites or key == "allow":
            lines += [f"{key} = [", *(_site_line(site, reached) for site, reached in sorted(sites.items())), "]"]
    if draft.beacons:
        lines.append(f"# Beacons that were refused, and need no rule: {draft.beacons}.")
    for use in sorted(draft.uses.values(), key=lambda use: bool(use.doubts)):
        lines += ["", *_use_lines(use, allowed)]
    return "\n".join(map(one_line, lines)) + "\n"


def _site_line(site: str, reached: bool) -> str:
    try:
        # A page can ask for the host `*.example.com`, which must not come back as a wildcard.
        is_nameable = "*" not in site and Site.parse(site)
    except ValueError:
        is_nameable = False
    if reached and is_nameable:
        return f"    {toml_value(site)},"
    return f"    # {toml_value(site)},  # {'refused' if is_nameable else 'a policy cannot name it like this'}"


def _use_lines(use: _Use, allowed: set[str]) -> list[str]:
    rule, doubts = dict(use.rule), set(use.doubts)
    spelt = words_in(repr([str(rule["match"]).partition("/")[2], rule.get("fields"), rule.get("graphql")]))
    if (despite := sorted(use.tripwires & WAIVABLE - spelt)) and rule["tier"] in ("read", "write"):
        rule["despite"] = despite
    try:
        rule_from_table(rule)
    except ValueError:
        doubts.add("cannot be named by a rule as it stands")
    if use.site not in allowed:
        doubts.add("went to a site that is not allowed")
    seen = "Seen once" if use.times == 1 else f"Seen {use.times:,} times"
    notes = "".join(f" {note}." for note in sorted(use.notes))
    if doubts:
        return [f"# {seen}; {'; '.join(sorted(doubts))}.{notes}", *(f"# {line}" for line in rule_lines(rule))]
    needs_send = rule["tier"] == "read" and str(rule["match"]).startswith("WS ")
    return [
        f"# {seen}.{notes}",
        *rule_lines(rule),
        *["# send = []  # The log holds no messages: list them here."] * needs_send,
    ]
