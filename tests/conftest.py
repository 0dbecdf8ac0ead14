"""Fixtures for every test. No test sees the state, key, keyring or proxy settings of whoever runs it."""

import itertools
import signal
from contextlib import ExitStack, closing

import pytest
from hypothesis import HealthCheck, settings

from tests.support import certificates
from tests.support.apps import heavy
from tests.support.apps.django import DjangoAdmin, OAuthApp
from tests.support.apps.gitea import Gitea
from tests.support.apps.graphql import GraphQLApp
from tests.support.apps.jupyterlab import JupyterLab
from tests.support.cli import Runner
from tests.support.environment import isolate, use_folder
from tests.support.server import RawSite
from tests.support.site import Site
from tests.support.state import storage_state, write_state

# Property tests get the same inputs each time, and do not fail for being slow.
settings.register_profile("steady", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("steady")


@pytest.fixture(scope="session", autouse=True)
def _private_environment(tmp_path_factory):
    """Session-wide, so that fixtures of a wider scope than a test are covered too."""
    with pytest.MonkeyPatch.context() as patch:
        isolate(patch, tmp_path_factory.mktemp("user"))
        yield


@pytest.fixture(autouse=True)
def runner_home(tmp_path_factory, monkeypatch):
    """This test's RUNNER_HOME, which does not exist yet and is outside its tmp_path."""
    folder = tmp_path_factory.mktemp("user")
    use_folder(monkeypatch, folder)
    return folder / "runner-home"


@pytest.fixture(autouse=True)
def _engine_only_if_marked(request, monkeypatch):
    """Keeps the `container` marker true: a test that lacks it finds no engine."""
    if not request.node.get_closest_marker("container"):
        monkeypatch.setenv("DOCKER_HOST", "unix:///no-engine-without-the-container-marker")


@pytest.fixture
def runner(tmp_path):
    with closing(Runner(tmp_path)) as runner:
        yield runner


@pytest.fixture
def run_job(runner):
    return runner.run_job


def _factory(kind):
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(closing(kind(*args, **options)))


@pytest.fixture
def site():
    yield from _factory(Site)


@pytest.fixture
def raw_site():
    yield from _factory(RawSite)


@pytest.fixture(scope="session")
def ca_file(tmp_path_factory):
    """The CA of every good test certificate, for --ca-file."""
    path = tmp_path_factory.mktemp("ca") / "ca.pem"
    certificates.authority().cert_pem.write_to_path(path)
    return path


@pytest.fixture
def state_file(tmp_path):
    """Write a storageState file: state_file(site, cookies={...}, local_storage={...})."""
    numbers = itertools.count(1)
    return lambda *args, **kwargs: write_state(tmp_path / f"state{next(numbers)}.json", storage_state(*args, **kwargs))


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


def _app_fixture(kind, scope="session", **options):
    @pytest.fixture(scope=scope)
    def app():
        with kind(**options) as started:
            yield started

    return app


gitea = _app_fixture(Gitea)
gitea_tls = _app_fixture(Gitea, tls=True)
django_admin = _app_fixture(DjangoAdmin)
django_admin_tls = _app_fixture(DjangoAdmin, tls=True)
oauth_app = _app_fixture(OAuthApp)
jupyterlab = _app_fixture(JupyterLab)
graphql_app = _app_fixture(GraphQLApp)
# For tests/apps only.
phpmyadmin = _app_fixture(heavy.PhpMyAdmin)
prefect = _app_fixture(heavy.Prefect)
superset = _app_fixture(heavy.Superset)
# Tests end their logins and change their data.
roundcube = _app_fixture(heavy.Roundcube, "module")
streamlit = _app_fixture(heavy.Streamlit, "module")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.path.relative_to(config.rootpath / "tests").parts[0] in ("apps", "cluster", "e2e", "faults", "guard"):
            item.add_marker("container")
        if {"chromium", "daily", "desktop"}.intersection(item.fixturenames):
            item.add_marker("desktop")


def pytest_sessionstart():
    # A shell's background job ignores SIGINT, and so would every command to which a test sends Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
