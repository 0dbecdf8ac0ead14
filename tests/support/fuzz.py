"""A pytest plugin for `make fuzz`: only the property tests run, each with a fresh seed and many examples."""

import pytest
from hypothesis import HealthCheck, is_hypothesis_test, settings


def pytest_addoption(parser):
    parser.addoption("--examples", type=int, required=True, help="how many inputs each property test gets")


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not is_hypothesis_test(item.function)])
    items[:] = [item for item in items if is_hypothesis_test(item.function)]
    for item in items:
        item.add_marker(pytest.mark.timeout(0))
        # A test's own settings outrank any profile, and Hypothesis has no public way to replace them.
        item.function._hypothesis_internal_use_settings = settings(
            item.function._hypothesis_internal_use_settings,
            max_examples=config.getoption("examples"),
            derandomize=False,
            print_blob=True,
            suppress_health_check=list(HealthCheck),
        )
