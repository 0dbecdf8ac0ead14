from ipaddress import ip_address

import pytest

from browser_runner.run.own_ports import announce, is_ours

ELSEWHERE = ip_address("203.0.113.7")


@pytest.mark.parametrize("address", ["127.0.0.1", "127.9.9.9", "::1", "::ffff:127.0.0.1"])
def test_a_port_is_ours_on_this_machine_while_it_is_announced(runner_home, address):
    address = ip_address(address)
    with announce(runner_home, 8700), announce(runner_home, 8700):
        assert is_ours(runner_home, address, 8700)
        assert not is_ours(runner_home, address, 8701)
        assert not is_ours(runner_home, ELSEWHERE, 8700)
    assert not is_ours(runner_home, address, 8700)


@pytest.mark.threat("own-servers")
def test_the_engine_is_ours_however_its_address_is_spelt(runner_home, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"tcp://{ELSEWHERE}:4243")
    assert is_ours(runner_home, ELSEWHERE, 4243)
    assert is_ours(runner_home, ip_address(f"::ffff:{ELSEWHERE}"), 4243)
    assert is_ours(runner_home, ELSEWHERE + 1, 2375)
    assert not is_ours(runner_home, ELSEWHERE + 1, 4243)
