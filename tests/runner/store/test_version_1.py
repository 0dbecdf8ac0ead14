"""A state folder and an --audit file as format 1 wrote them. Every later release must open these: never remake them."""

import json
import shutil
from pathlib import Path

import pytest

from browser_runner.audit.reading import read_events
from browser_runner.audit.verify import verify_file, verify_stored
from browser_runner.sessions.vault import Vault
from browser_runner.settings import Settings
from browser_runner.store import records, runs
from browser_runner.store.database import Store
from browser_runner_proxy.secrets.cookies.cookie import Cookie

SAMPLE = Path(__file__).with_name("version_1")
TEST_KEY = "00" * 32
RUN = "0123456789ab"


@pytest.fixture
def old(runner_home):
    shutil.copytree(SAMPLE, runner_home)
    runner_home.chmod(0o700)
    with Store.open(Settings(home=runner_home, key=TEST_KEY)) as store:
        yield store


@pytest.mark.threat("lost-login")
@pytest.mark.anyio
async def test_the_session_opens_whole(old):
    async with Vault(old).lease("work", "agent", "ba9876543210") as leased:
        info, snapshot = leased.info, leased.read()
    login, [storage], [grant] = snapshot.login, snapshot.login.origins, snapshot.grants.values()
    assert (info.sites, info.owner, info.account, info.exclusive) == (("app.example.com",), "agent", "demo", True)
    assert login.cookies == (
        Cookie("sid", "second-session-value", "app.example.com", secure=True, http_only=True, same_site="Strict"),
        Cookie("part", "é", "example.com", "/", False, None, True, False, "None", "https://example.com", True),
    )
    assert (login.user_agent, login.signed_out_patterns, login.readable) == ("Browser/1", ("/login",), {"part"})
    assert login.token_endpoint == "https://app.example.com/token"
    assert grant.tokens == {"access": "second-access-token", "refresh": "second-refresh-token"}
    assert (grant.pending, grant.replies[""].life) == (False, 60)
    assert json.loads(storage.local_storage["tokens"]) == {f"{role}_token": v for role, v in grant.tokens.items()}
    assert storage.indexed_db[0]["stores"][0]["records"] == [{"key": "a", "value": "b"}]
    assert snapshot.changed == {login.cookies[0].key: snapshot.version.generation}


def test_the_run_and_its_logs_open_whole(old):
    assert [(finding.state, finding.events) for finding in verify_stored(old)] == [("intact", 1), ("intact", 5)]
    with (SAMPLE / "audit.jsonl").open() as file:
        assert [(finding.state, finding.events) for finding in verify_file(old.keys, file)] == [("intact", 5)]
        file.seek(0)
        assert list(read_events(old, RUN)) == list(map(json.loads, file))
    assert (runs.find(old, RUN).task, runs.find(old, RUN).outcome) == ("a task", "ok")
    assert [value for _, value in records.read(old, RUN, "sample")] == [{"n": 1}]
