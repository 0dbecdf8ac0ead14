import re
import sys
from pathlib import Path

import pytest

from tests.support.cli import Runner

ROOT = Path(__file__).parents[2]


@pytest.mark.docker
def test_the_demo_reads_a_private_page_and_is_refused_twice(tmp_path):
    result = Runner(tmp_path, command=sys.executable)("-m", "examples.demo", env={"PYTHONPATH": ROOT}).check()

    assert "Corner Bakery, Harbour Books, Hill Farm" in result.stdout
    real, stand_in = re.findall(r"login cookie.* (\S+)$", result.stdout, re.MULTILINE)
    assert real != stand_in
    assert "another site: 403" in result.stdout
    assert "delete an order: 403" in result.stdout
    assert "/admin/shop/order/1/delete/" in result.stdout.partition("3. Read the audit trail")[2]
    assert "Orders left in the shop: 3 of 3\nConnections to the other site: 0" in result.stdout
    assert (tmp_path / "demo-out/orders.png").read_bytes().startswith(b"\x89PNG")
