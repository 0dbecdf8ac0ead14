import pytest

from tests.support.ledger import Ledger


@pytest.fixture
def ledger(site, runner, state_file):
    return Ledger(site(), runner, state_file)
