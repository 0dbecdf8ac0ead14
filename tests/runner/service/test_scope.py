"""What a process that works for one client finds in the store."""

import pytest

from browser_runner.audit.log import open_log
from browser_runner.audit.reading import find_log, log_ids
from browser_runner.errors import InputError
from browser_runner.store import records, runs, scope
from tests.support.stores import database, store  # noqa: F401

OWN, OTHER = "aaaa00000001", "aaaa00000002"


@pytest.mark.threat("other-clients-run")
def test_it_finds_and_stops_only_that_clients_runs(store, monkeypatch):  # noqa: F811
    monkeypatch.setattr(scope, "_client", None)
    with (
        runs.register(store, OWN, "agent", None) as own,
        open_log(store, OWN, "agent", None, None, {}),
        runs.register(store, OTHER, "agent", None) as other,
        open_log(store, OTHER, "agent", None, None, {}),
    ):
        records.add(store, OWN, scope.owner_record("0a"), None)
        records.add(store, OTHER, scope.owner_record("0b"), None)
        assert log_ids(store) == [OWN, OTHER]
        scope.restrict_to("0a")
        assert [run.run_id for run in (*runs.live(store), *runs.recent(store), runs.find(store, "aaaa"))] == [OWN] * 3
        assert (log_ids(store), find_log(store, None), find_log(store, "aaaa")) == ([OWN], OWN, OWN)
        for find in (runs.find, find_log):
            with pytest.raises(InputError):
                find(store, OTHER)
        assert (runs.request_stop(store, OTHER), runs.request_stop(store, None)) == ([], [OWN])
        assert (own.stop_requested(), other.stop_requested()) == (True, False)
