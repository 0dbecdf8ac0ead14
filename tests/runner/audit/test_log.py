import io
import json
import tracemalloc
from pathlib import Path

import pytest

from browser_runner.audit import log as log_module
from browser_runner.audit.chain import MAX_LINE_BYTES
from browser_runner.audit.log import open_log, record
from browser_runner.audit.reading import find_log, read_events
from browser_runner.audit.table import table_lines
from browser_runner.audit.verify import overall, verify_file, verify_stored
from browser_runner.errors import InputError, RunnerError
from browser_runner.store.keys import Keys
from browser_runner_proxy.interfaces import Approval, Event

FIRST_EIGHT = ["run_id", "actor", "site", "action", "resource", "decision", "human_approval", "timestamp"]


def get(path, site="app.test", **more):
    return Event(site, "read", path, **{"method": "GET", "tier": "read", "reason": "safe_method", **more})


def write_run(store, run_id, events, copy_to=None):
    with open_log(store, run_id, "agent", "gitea", copy_to) as log:
        for event in events:
            log.write(event)
        log.end("ok")


def state_of(store, text):
    return overall(verify_file(store.keys, io.StringIO(text)))


@pytest.fixture
def lines(sqlite_store, tmp_path):
    write_run(sqlite_store, "a1", [get("/a"), get("/b", decision="denied"), get("/é")], tmp_path / "log")
    return (tmp_path / "log").read_text().splitlines(keepends=True)


def test_an_event_in_the_database_the_file_and_a_subscriber(store, tmp_path):
    path, seen = tmp_path / "new/audit.jsonl", []
    with open_log(store, "a1", "agent", "gitea", path) as log:
        log.subscribe(seen.append)
        details = {"names": ("body",), "actor": "forged", "count": 2}
        log.write(get("/a?q=private", human_approval=Approval("q1", "admin", "then"), details=details))
    events = list(read_events(store, "a1"))
    assert [json.loads(line) for line in path.read_text().splitlines()] == events
    assert seen == events[1:]
    assert all(list(event)[:8] == FIRST_EIGHT for event in events)
    assert events[1] | {"actor": "agent", "resource": "/a", "names": ["body"], "redirected_from": None} == events[1]
    assert events[1]["human_approval"] == {"id": "q1", "by": "admin", "at": "then"}
    assert (events[2]["outcome"], events[2]["count"]) == ("failed", 3)
    assert "gitea" not in path.read_text()
    assert path.stat().st_mode & 0o777 == 0o600
    assert [finding.state for finding in verify_stored(store)] == ["intact"]
    with pytest.raises(RunnerError, match="has ended"):
        log.write(get("/late"))


@pytest.mark.threat("log-edit")
def test_no_changed_character_passes(sqlite_store, lines):
    text = "".join(lines)
    assert state_of(sqlite_store, text) == "intact"
    for at, character in enumerate(text):
        assert state_of(sqlite_store, text[:at] + ("1" if character == "0" else "0") + text[at + 1 :]) != "intact"


@pytest.mark.threat("log-edit")
def test_lines_moved_dropped_added_or_cut(sqlite_store, lines):
    a, b, c, d, end = lines
    repeated_key = c.replace("{", '{"decision": "allowed", ', 1)
    newer = c.replace('"v": 1', '"v": 2')
    for changed in ([b, c, d, end], [a, b, d, end], [a, c, b, d, end], [*lines, end], [*lines, "[]\n"]):
        assert state_of(sqlite_store, "".join(changed)) == "altered"
    for line in (repeated_key, newer):
        assert state_of(sqlite_store, "".join([a, b, line, d, end])) == "altered"
    for cut in ([a, b, c, d], [a, b, c[:50]], []):
        assert state_of(sqlite_store, "".join(cut)) == "unfinished"
    assert "another key" in verify_file(Keys(bytes(32)), io.StringIO(a))[0].why


def test_the_verify_command(lines, runner, tmp_path):
    resaved = [json.dumps(json.loads(line), sort_keys=True, ensure_ascii=False) for line in lines]
    (tmp_path / "resaved").write_bytes(("\ufeff" + "\r\n\r\n".join(resaved)).encode())
    assert runner("audit", "verify", "resaved").check().stdout == "intact: 1 log, 5 events verified\n"
    result = runner("audit", "verify", "-", stdin="".join(lines).replace("denied", "allowed")).check(1)
    assert "altered: run a1: line 3 does not match" in result.stdout
    assert "No such file" in runner("audit", "verify", "absent.jsonl").check(2).stderr


def test_changes_in_the_database_are_found(store):
    for run_id in ("a1", "a2", "a3", "a4", "a5"):
        write_run(store, run_id, [get("/a")])
    store.execute("UPDATE events SET line = replace(line, '/a', '/b') WHERE run_id = 'a2'")
    store.execute("DELETE FROM events WHERE run_id = 'a3' AND seq = 2")
    store.execute("DELETE FROM events WHERE run_id = 'a4'")
    store.execute("UPDATE events SET run_id = 'a4' WHERE run_id = 'a5'")
    states = [finding.state for finding in verify_stored(store)]
    assert states == ["intact", "altered", "unfinished", "altered", "altered"]


def test_processes_share_one_file(sqlite_store, python, tmp_path):
    process = python(f"""
        from pathlib import Path
        from browser_runner.audit.log import Event, open_log
        os.fork(), os.fork()
        with open_log(Store.open(load_settings()), str(os.getpid()), "a", None, Path("{tmp_path}/log")) as log:
            for _ in range(200):
                log.write(Event("app.test", "read", "/page" * 300))
    """)
    process.stdout.read()
    with (tmp_path / "log").open() as file:
        findings = verify_file(sqlite_store.keys, file)
    assert [(finding.state, finding.events) for finding in findings] == [("intact", 202)] * 4


def test_another_file_is_not_appended_to(sqlite_store, tmp_path):
    (job := tmp_path / "job.py").write_text("print(1)\n")
    for path in (job, tmp_path):
        with pytest.raises(InputError, match="--audit"):
            write_run(sqlite_store, "a1", [], path)
    assert job.read_text() == "print(1)\n"


@pytest.mark.parametrize("filler", ["a/", "\0", "\udcff", "😀/", '"'])
def test_a_line_is_bounded_whatever_it_is_given(sqlite_store, tmp_path, filler):
    huge = filler * 50_000
    details = {"names": [huge], "kind": "document", **{f"k{number}": "x" * 99 for number in range(99)}}
    event = Event(huge, huge, huge, "denied", Approval("1", huge, "t"), huge, "read", huge, huge, details)
    write_run(sqlite_store, "a1", [event], tmp_path / "log")
    line = (tmp_path / "log").read_bytes().splitlines()[1]
    assert len(line) <= MAX_LINE_BYTES
    assert json.loads(line) | {"kind": "document", "truncated": True} == json.loads(line)
    assert state_of(sqlite_store, (tmp_path / "log").read_text()) == "intact"


def test_past_the_limit_a_write_raises_and_the_log_still_ends(sqlite_store, monkeypatch):
    monkeypatch.setattr(log_module, "MAX_EVENTS", 5)
    with pytest.raises(RunnerError, match="limit of 5"):
        write_run(sqlite_store, "a1", [get("/")] * 4)
    assert [(finding.state, finding.events) for finding in verify_stored(sqlite_store)] == [("intact", 5)]


def test_show_defaults_to_the_latest_run_and_draws_redirects(sqlite_store, runner):
    write_run(sqlite_store, "a1", [])
    hops = [get("/new", redirected_from="app.test/old"), get("/\x1b[2J")]
    away = get("/", "other.test", decision="denied", tier="deny", redirected_from="https://app.test/new?secret")
    write_run(sqlite_store, "b2", [get("/old"), *hops, away])
    assert find_log(sqlite_store, "A") == "a1"
    record(sqlite_store, "admin", Event("app.test", "session.export", ""), "gitea")  # Its log has a random id.
    table = runner("audit", "show", "--everything").check().stdout
    assert "-> app.test/new\n" in table
    assert "-> other.test/  (redirected from https://app.test/new, deny: " in table
    assert "\x1b" not in table
    everything = runner("audit", "show", "--all", "--json").check().stdout
    assert [finding.events for finding in verify_file(sqlite_store.keys, io.StringIO(everything))] == [2, 6, 1]


def test_the_table_leads_with_what_was_written_and_leaves_out_static_files(sqlite_store, runner):
    script = Event("app.test", "read", "/app.js", method="GET", tier="read")
    send = Event("app.test", "write", "/", method="POST", tier="write", details={"actions": {"_action": "send"}})
    sent = Event("app.test", "write.outcome", "/", details={"sent": True, "status": 200})
    page = Event("app.test", "navigate", "/inbox", method="GET", tier="read")
    write_run(sqlite_store, "a1", [page, *[script, send, script, sent] * 3])
    table = runner("audit", "show").check().stdout
    assert table.splitlines()[1].split() == ["wrote", "3", "x", "POST", "app.test/", "[_action=send]"]
    assert (table.count("app.test/ [_action=send]  (write, status 200)"), "app.js" in table) == (3, False)
    assert runner("audit", "show", "--everything").check().stdout.count("app.js") == 6
    assert runner("audit", "show", "--writes").check().stdout.split("WHAT\n")[1].count("\n") == 3
    assert runner("audit", "show", "--json").check().stdout.count("app.js") == 6


def test_reading_takes_flat_memory(sqlite_store):
    def peak(run_id, count):
        write_run(sqlite_store, run_id, [get("/page")] * count)
        tracemalloc.start()
        try:
            assert sum(1 for _ in table_lines(read_events(sqlite_store, run_id))) == count + 3
            assert next(verify_stored(sqlite_store, [run_id])).state == "intact"
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak("a1", 2000) * 1.5 > peak("a2", 6000)


def test_appending_to_a_log_saved_without_its_last_newline(sqlite_store, lines, tmp_path):
    (tmp_path / "log").write_text("".join(lines).rstrip())
    write_run(sqlite_store, "a2", [], tmp_path / "log")
    assert state_of(sqlite_store, (tmp_path / "log").read_text()) == "intact"


def test_a_file_that_cannot_be_written_fails_the_write(sqlite_store):
    with pytest.raises(RunnerError, match="Cannot write the audit log /dev/full: No space"):
        write_run(sqlite_store, "a1", [], Path("/dev/full"))
