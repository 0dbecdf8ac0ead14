"""Which sandboxes that have loaded a start page may still be used."""

from dataclasses import replace

import pytest

from browser_runner.run.spec import RunSpec
from browser_runner.service.policies import Policies
from browser_runner.service.preloading import Preloads
from browser_runner.sessions.vault import Vault
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.secrets.cookies.cookie import Cookie
from browser_runner_proxy.secrets.login import Login
from tests.support.stores import sqlite_store  # noqa: F401

LOGIN = Login((Site.parse("a.test"),), (Cookie("sid", "value", "a.test"),))
CHANGES = {
    "sign-in": lambda vault, file: vault.save("app", LOGIN, ttl=60),
    "sign-out": lambda vault, file: vault.change(
        "app", lambda row: replace(row, info=replace(row.info, signed_out_at=1))
    ),
    "policy": lambda vault, file: file.write_text('session = "app"\nallow = ["b.test"]'),
}


@pytest.mark.threat("preloaded-sandbox")
@pytest.mark.parametrize("change", CHANGES)
def test_a_preload_is_no_older_than_its_login_and_its_policy(sqlite_store, tmp_path, change):  # noqa: F811
    (file := tmp_path / "work.toml").write_text('session = "app"')
    (vault := Vault(sqlite_store)).save("app", LOGIN, ttl=60)
    preloads = Preloads(Policies([file], RunSpec()), sqlite_store)
    preload, _ = preloads.choose(())
    assert preloads.is_current(preload)
    CHANGES[change](vault, file)
    assert not preloads.is_current(preload)
