"""One service for the tests that leave it as they found it."""

import json
from contextlib import closing
from dataclasses import dataclass

import pytest

from tests.support.cli import Runner
from tests.support.environment import use_folder
from tests.support.service import running_service
from tests.support.site import Site
from tests.support.state import storage_state


@dataclass
class World:
    app: Site
    wiki: Site
    outside: Site
    login = "real-session-value-0123456789"
    api_key = "real-api-key-0123456789abcdef"

    def sign_in(self, service, name="app"):
        body = json.dumps(storage_state(self.app, {"sid": self.login}))
        return service.approver.put(f"/v1/sessions/{name}", params={"site": self.app.name}, content=body)


@pytest.fixture(scope="package")
def world():
    with closing(Site()) as app, closing(Site()) as wiki, closing(Site()) as outside:
        yield World(app, wiki, outside)


@pytest.fixture(scope="package")
def service(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    (folder / "work.toml").write_text(
        f'actor = "agent"\ntask = "Tidy up"\nsession = "app"\nallow = ["{world.app}", "{world.wiki}"]\n'
        f'[[rule]]\nmatch = "POST {world.app}/comments"\ntier = "write"\n'
    )
    (folder / "plain.toml").write_text(f'allow = ["{world.app}"]\n')
    options = ["--policy", folder / "work.toml", "--policy", folder / "plain.toml", "--pool", 1]
    options += ["--secret", f"WIKI_KEY={world.wiki}", "--url", "https://runner.test", "--url", "http://runner:8420"]
    with closing(Runner(folder)) as runner, pytest.MonkeyPatch.context() as patch:
        use_folder(patch, folder)
        with running_service(runner, *options, env={"WIKI_KEY": world.api_key}) as service:
            world.sign_in(service).raise_for_status()
            service.folder = folder
            yield service
