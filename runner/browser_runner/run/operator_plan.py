"""Plans for runs that no agent drives: a sign-in, `session check` and `session teach`.

Such a run asks no question. It may write to the sites that the operator has named, and read any public site.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

from browser_runner.errors import InputError
from browser_runner.policy_tools.load import PolicyDraft
from browser_runner.run.login import PlannedLogin
from browser_runner.run.plan import Plan, make_plan
from browser_runner.run.spec import RunSpec
from browser_runner.sessions.login.traffic import Traffic
from browser_runner.sessions.vault import Vault
from browser_runner.store.database import Store
from browser_runner_proxy.policy.model import Policy
from browser_runner_proxy.policy.schema import rule_from_table
from browser_runner_proxy.policy.sites import Site

TIME_LIMIT = 900.0
_SIGN_OUT = ("logout*", "log-out*", "log_out*", "logoff*", "signout*", "sign-out*", "sign_out*", "revoke")
_EVERY_SITE = (Site("*"),)


def plan_for_operator(
    store: Store, operators: RunSpec, task: str, named: Sequence[Site], readable: Sequence[Site] = _EVERY_SITE
) -> Plan:
    """A run with no login and no stand-ins. Of the operator's options, only those about reaching sites apply."""
    if any(site.is_everything for site in named):
        raise InputError('A sign-in cannot go by way of "*", which is every site. Name them, such as sso.example.com.')
    policy = Policy(allow=(*named, *readable), private=(*named, *map(Site.parse, operators.private)))
    spec = RunSpec(
        actor="a person",
        task=task,
        approvals="deny",
        timeout=TIME_LIMIT,
        ca_file=operators.ca_file,
        resolve=operators.resolve,
        client_cert=operators.client_cert,
    )
    # RUNNER_SESSION names the login for agents' runs, not for this one.
    without_session = copy(store)
    without_session.settings = replace(store.settings, session=None)
    plan = make_plan(spec, without_session, draft=PolicyDraft(policy))
    return replace(plan, logins=(PlannedLogin(shields=False, traffic=Traffic()),), signs_in_at=tuple(named))


def plan_on_session(store: Store, operators: RunSpec, task: str, session: str) -> Plan:
    """The same, with a stored login, shielded as for any run and with its storage as it was at the sign-in."""
    plan = plan_for_operator(store, operators, f"{task}: {session}", Vault(store).sites(session))
    # An app that cannot use a stand-in may respond by signing out, which would end the real login too.
    tables = ({"match": f"* {site}/**/{word}", "tier": "deny"} for site in plan.signs_in_at for word in _SIGN_OUT)
    policy = replace(plan.policy, rules=tuple(map(rule_from_table, tables)))
    return replace(plan, policy=policy, logins=(PlannedLogin(session, for_operator=True, traffic=Traffic()),))
