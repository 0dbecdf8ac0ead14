"""What a policy lets a run do, and where. Rules are tried on the function that decides in a run."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, product
from json import dumps
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote, urlencode

from browser_runner.check.items import Finding, Item, confirm, failed, passed
from browser_runner.run.person import RunFacts
from browser_runner.run.plan import Plan
from browser_runner.sessions.report import listed
from browser_runner.store.database import Store
from browser_runner_proxy.http import DEFAULT_PORTS, Headers, HttpRequest, Origin
from browser_runner_proxy.policy.decide import decide
from browser_runner_proxy.policy.decision import Verdict
from browser_runner_proxy.policy.facts import Facts
from browser_runner_proxy.policy.field_patterns import FieldPattern
from browser_runner_proxy.policy.model import Policy, Rule, Tier
from browser_runner_proxy.policy.request import Request
from browser_runner_proxy.policy.rules import ANY_METHOD
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.policy.tripwires.find import SAFE_METHODS
from browser_runner_proxy.policy.tripwires.table import TABLE
from browser_runner_proxy.policy.tripwires.trip import DELETE, RETIRED, FoundIn, Trip
from browser_runner_proxy.policy.tripwires.words import is_action_field
from browser_runner_proxy.policy.undo.template import UndoJob

_FOR_A_PERSON = {
    "deleting",
    "overwriting",
    "paying",
    "sending",
    "publishing",
    "permissions",
    "credentials",
    "OAuth consent",
}
_MAIL_LABEL = re.compile(r"(web|e)?mail\d*|owa|inbox|imap|roundcube|zimbra")
_MAIL_SITES = (
    *("gmail.com", "mail.google.com", "gmail.googleapis.com", "outlook.com", "outlook.live.com", "outlook.office.com"),
    *("outlook.office365.com", "graph.microsoft.com", "mail.yahoo.com", "icloud.com", "www.icloud.com"),
    *("mail.proton.me", "app.fastmail.com", "app.hey.com", "app.tuta.com", "gmx.com", "navigator.gmx.net"),
)
# Nouns such as "order" and "user", which as often name a plain record.
_HINTS = {word for row in TABLE for word in row.endings.split()}
_API_ROOT = re.compile(r"api|rest|admin|app|v?[0-9.]+")
_SAMPLES_A_RULE = 64


def starting_facts(plan: Plan, store: Store) -> Facts:
    """What a run of this plan would begin with: its session's taught rules, and whether its login is a grant."""
    no_log = SimpleNamespace(write=lambda event: None)
    return RunFacts(plan, store, no_log, on_failure=lambda error: None).current()


def reach_items(plan: Plan, store: Store) -> Iterator[Item]:
    policy, taught = plan.policy, starting_facts(plan, store).taught.rules
    passing = [rule for rule in policy.rules if rule.tier.lets_through]
    yield Item.of("actions", "Actions are classified", [*_classes(passing, plan), *_taught(taught)])
    yield Item.of(
        "high-impact",
        "Paying, deleting, publishing, sending and permissions are kept for a person",
        _high_impact(passing, policy),
        "No rule lets through what a tripwire would hold.",
    )
    yield Item.of("tools", "Tools are narrow", _tools(policy), "An MCP client gets the standard tools only.")
    yield Item.of("sites", "Sites and egress are narrow", _sites(plan))
    yield Item.of("page-text", "Page text grants no authority", _authority(plan))
    yield Item.of("recovery", "A run can be stopped and undone", _recovery(passing))


def _classes(rules: Sequence[Rule], plan: Plan) -> Iterator[Finding]:
    changing = [rule for rule in rules if not SAFE_METHODS.issuperset(rule.methods)]
    open_ended = [rule for rule in changing if len(rule.path.runs) > 1 and not _names_its_action(rule)]
    fix = "Write a rule for each action. `runner policy learn RUN` drafts them."
    if blanket := [rule for rule in open_ended if _is_blanket(rule)]:
        yield failed(f"These cover actions that nobody has looked at: {_names(blanket)}", fix)
    if folders := [rule for rule in open_ended if not _is_blanket(rule)]:
        yield confirm(f"These end in **, which should stand for a name and never an action: {_names(folders)}", fix)
    if reads := [rule for rule in changing if rule.tier is Tier.READ and not _only_asks(rule)]:
        yield confirm(f"These are taken to change nothing: {_names(reads)}", 'Give tier = "write" to any that does.')
    rest = "is refused, as there is nobody to ask" if plan.approvals == "deny" else "asks a person"
    writes = sum(rule.tier is Tier.WRITE for rule in rules)
    yield passed(f"Write rules: {writes}. Any other change {rest}.")


def _taught(rules: Sequence[Rule]) -> Iterator[Finding]:
    for tier in (Tier.WRITE, Tier.READ):
        if of_tier := [rule for rule in rules if rule.tier is tier]:
            text = f"A person has taught the session these as {tier}s: {_names(of_tier)}"
            yield confirm(text, "`runner session rules NAME` shows them, and its --forget removes one.")


def _is_narrowed(rule: Rule) -> bool:
    """Whether the rule names its action and also bounds it, by a `max` or by what a field may hold."""
    bounds = [pattern for pattern in rule.fields if not (is_action_field(pattern.name) or pattern.is_anything)]
    return _names_its_action(rule) and ANY_METHOD not in rule.methods and (rule.max is not None or bool(bounds))


def _names_its_action(rule: Rule) -> bool:
    return bool(rule.fields or rule.graphql or any(glob.is_literal for glob in rule.path.runs[-1]))


def _is_blanket(rule: Rule) -> bool:
    """`PUT /api/contents/**` is one action on any file. `POST /api/**` is everything that the app can do."""
    return ANY_METHOD in rule.methods or all(map(_API_ROOT.fullmatch, rule.path.literals))


def _only_asks(rule: Rule) -> bool:
    return rule.methods == ("WS",) or (bool(rule.graphql) and all(root.kind != "mutation" for root in rule.graphql))


def _high_impact(rules: Sequence[Rule], policy: Policy) -> Iterator[Finding]:
    for rule in rules:
        trips = {Trip(FoundIn.PATH, word) for entry in rule.despite if (word := entry.partition("@")[0]) not in RETIRED}
        for request in _samples(rule, policy):
            if decide(policy, request).verdict is Verdict.ALLOWED:
                trips.update(request.trips)
        kinds = {kind for trip in trips for kind in _kinds(trip)}
        kinds |= {"upload"} if rule.uploads else set()
        kinds |= {"any WebSocket message"} if "WS" in rule.methods and rule.tier is Tier.WRITE else set()
        kinds |= {"any mutation"} if any(root.kind == "mutation" and not root.names for root in rule.graphql) else set()
        if kinds:
            finding = failed if kinds & _FOR_A_PERSON and not _is_narrowed(rule) else confirm
            text = f'The rule "{rule}" lets this through unasked: {", ".join(sorted(kinds))}.'
            if _is_narrowed(rule):
                yield finding(text, 'See that its limits are those of the task. If not, give it tier = "high".')
            else:
                yield finding(text, 'Give it tier = "high", or narrow it with `max` or with limits in `fields`.')


def _kinds(trip: Trip) -> Iterator[str]:
    if trip.place is FoundIn.PATH and trip.word in _HINTS:
        yield f'"{trip.word}", which can mean {" or ".join(sorted(trip.kinds))}'
    else:
        yield from {"deleting"} if trip == DELETE else trip.kinds or {trip.word}


def _samples(rule: Rule, policy: Policy) -> Iterator[Request]:
    """Requests that say what the rule itself spells out, and nothing more."""
    site = next(iter(policy.allow), rule.site) if rule.site.is_everything else rule.site
    scheme = site.scheme or "https"
    host = "example.com" if site.is_everything else "www." * site.subdomains + site.host
    origin = Origin(scheme, host, site.port if isinstance(site.port, int) else DEFAULT_PORTS[scheme])
    path = quote(re.sub(r"\*+", "1", rule.path.text), safe="/%")
    choices = [choice for field in rule.fields if (choice := [(field.name, text) for text in _values(field)])]
    mutations = [name for root in rule.graphql if root.kind == "mutation" for name in root.names]
    bodies = [dumps({"query": f"mutation {{ {'X'.join(name.pieces)} }}"}) for name in mutations] or [""]
    queries = [urlencode(fields) for fields in islice(product(*choices), _SAMPLES_A_RULE)]
    for method, body, query in islice(product(rule.methods, bodies, queries), _SAMPLES_A_RULE):
        headers = [("Upgrade", "websocket")] * (method == "WS") + [("Content-Type", "application/json")] * bool(body)
        verb = {"WS": "GET", ANY_METHOD: "POST"}.get(method, method)
        target = f"{path}?{query}" if query else path
        try:
            yield Request.parse(HttpRequest(verb, origin, target, Headers(headers), body.encode()))
        except ValueError:
            continue  # The gate would refuse it too.


def _values(pattern: FieldPattern) -> list[str]:
    if pattern.max is not None:
        return [f"{pattern.max:f}"]
    return ["1".join(glob.pieces) for glob in (*pattern.values, *pattern.emails)]


def _tools(policy: Policy) -> Iterator[Finding]:
    if policy.tools:
        yield confirm(f"An MCP client also gets: {listed(policy.tools)}", "Keep in `tools` only what the task needs.")


def _sites(plan: Plan) -> Iterator[Finding]:
    policy = plan.policy
    if wide := [str(site) for site in policy.allow if _is_wide(site)]:
        yield failed(f"Wildcards allow sites that nobody has looked at: {listed(wide)}", "Name each host and port.")
    if wide := [str(site) for site in policy.assets if _is_wide(site)]:
        text = f"A URL can carry data to anyone who has a host under: {listed(wide)}"
        yield confirm(text, "Name each assets host, unless only its owner has hosts there.")
    if mail := [str(site) for site in (*policy.allow, *policy.tunnel) if _is_mail(site)]:
        text = f"A mailbox receives reset links and codes for other accounts: {listed(mail)}"
        # Its author means the task to be done in the mailbox, and a code that is read there has nowhere to go.
        is_the_task = len(policy.allow) == 1 and not policy.tunnel and any(map(_is_narrowed, policy.rules))
        yield (confirm if is_the_task else failed)(text, "Remove it, or use a mailbox that no account recovers to.")
    if policy.tunnel:
        text = f"Under tunnel, anything can be sent, unread and with no rule: {listed(list(map(str, policy.tunnel)))}"
        yield confirm(text, "Move it to allow, unless the site refuses the proxy.")
    if policy.private:
        text = f"These may reach your private network: {listed(list(map(str, policy.private)))}"
        yield confirm(text, "Keep in `private` only names whose DNS you control.")
    assets = f" For assets only: {listed(list(map(str, policy.assets)))}." if policy.assets else ""
    yield passed(f"Allowed: {listed(list(map(str, policy.allow)))}.{assets}")


def _is_wide(site: Site) -> bool:
    return site.is_everything or site.subdomains or site.port == "*"


def _is_mail(site: Site) -> bool:
    is_named_so = _MAIL_LABEL.fullmatch(site.host.partition(".")[0]) is not None
    return not site.is_everything and (is_named_so or any(map(site.matches_host, _MAIL_SITES)))


def _authority(plan: Plan) -> Iterator[Finding]:
    out = plan.spec.out
    jobs = [Path(rule.undo.job) for rule in plan.policy.rules if isinstance(rule.undo, UndoJob)]
    for path in filter(None, [plan.spec.policy, *jobs]):
        if out and path.resolve().is_relative_to(out.resolve()):
            yield failed(f"{path} is inside --out, so a job could replace it.", "Give --out a folder of its own.")
    yield passed("Only the policy and a person's answer allow a request, and both are outside the sandbox.")


def _recovery(rules: Sequence[Rule]) -> Iterator[Finding]:
    if lasting := [rule for rule in rules if rule.tier is Tier.WRITE and rule.undo is None]:
        yield confirm(
            f"`runner undo` cannot reverse: {_names(lasting)}",
            'Add an `undo` to each, or tier = "high" to any that you could not reverse by hand.',
        )
    yield passed("`runner stop RUN` ends a run, and `runner undo RUN` reverses writes whose rule has an `undo`.")


def _names(rules: Sequence[Rule]) -> str:
    return listed(list(dict.fromkeys(f'"{rule}"' for rule in rules)))
