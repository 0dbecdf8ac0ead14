from browser_runner_proxy.secrets.login import Login
from browser_runner_proxy.secrets.store import MemoryLoginStore, PinningStore


def advance(snapshot):
    return snapshot.advanced(snapshot.login)


def test_a_step_sees_its_own_changes_and_the_next_sees_everyones():
    shared = MemoryLoginStore(Login(()))
    store = PinningStore(shared)
    with store:
        shared.update(advance)
        assert store.read().version.generation == 0
        store.update(advance)
        assert store.read().version.generation == 2
    shared.update(advance)
    assert store.read().version.generation == 3
