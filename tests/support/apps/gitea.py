"""Gitea. `demo`, an ordinary account, owns the private repository demo/notes."""

import os
import pwd
import re
import shutil
from configparser import ConfigParser

from tests.support.apps.base import App, installed

ISSUES = ["Rotate the backup keys", "Login page is slow", "Write the release notes"]


class Gitea(App):
    host = "gitea.localhost"
    repository = "demo/notes"

    def start(self):
        settings = ConfigParser()
        settings.optionxform = str
        settings.read_dict(self._settings())
        with (self.folder / "app.ini").open("w") as file:
            settings.write(file)
        program, account = installed("gitea/bin/gitea"), {}
        if os.geteuid() == 0:
            # Gitea refuses to run as root, and another account may be unable to enter the checkout.
            nobody = pwd.getpwnam("nobody")
            account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            program = shutil.copy(program, self.folder)
            for path in [self.folder, *self.folder.iterdir()]:
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        self.spawn([program, "web", "--work-path", self.folder, "--config", self.folder / "app.ini"], **account)

    def _settings(self):
        tls = {"CERT_FILE": self.certificate_file, "KEY_FILE": self.certificate_file} if self.tls else {}
        return {
            "server": {
                "PROTOCOL": self.scheme,
                "HTTP_ADDR": "127.0.0.1",
                "HTTP_PORT": self.port,
                "DOMAIN": self.host,
                "ROOT_URL": self.url(),
                "LOCAL_ROOT_URL": f"{self.scheme}://127.0.0.1:{self.port}/",
                "OFFLINE_MODE": True,
                "DISABLE_SSH": True,
                "ENABLE_GZIP": True,
                **tls,
            },
            "database": {"DB_TYPE": "sqlite3", "SQLITE_JOURNAL_MODE": "WAL", "SQLITE_TIMEOUT": 20000},
            "security": {"INSTALL_LOCK": True, "PASSWORD_HASH_ALGO": "pbkdf2_v1"},
            "picture": {"DISABLE_GRAVATAR": True, "ENABLE_FEDERATED_AVATAR": False},
            "cron.update_checker": {"ENABLED": False},
            "indexer": {"ISSUE_INDEXER_TYPE": "db"},
            "queue": {"TYPE": "channel"},
            "oauth2": {"ENABLED": False},
            "actions": {"ENABLED": False},
            "log.console": {"COLORIZE": False},
        }

    def seed(self):
        # The first account to sign up becomes the administrator.
        for name in ("admin", self.username):
            with self.client() as client:
                fields = {"user_name": name, "email": f"{name}@{self.host}", "retype": self.password}
                self._submit(client, "/user/sign_up", **fields)
        self.create_repository("notes", ISSUES)

    def log_in(self, client):
        self._submit(client, "/user/login", user_name=self.username)

    def _submit(self, client, path, **fields):
        token = re.search(r'name="_csrf" value="([^"]*)"', client.get(path).text)
        reply = client.post(path, data={"_csrf": token[1] if token else "", "password": self.password, **fields})
        assert reply.is_redirect, f"{path} answered {reply.status_code}"

    def api(self, path, method="GET", **body):
        """Call the REST API as `demo`. Returns the reply's JSON, True if it is empty, or None if it is a 404."""
        with self.client(auth=(self.username, self.password)) as client:
            reply = client.request(method, f"/api/v1{path}", json=body or None)
        if reply.status_code == 404:
            return None
        return reply.json() if reply.raise_for_status().content else True

    def create_repository(self, name=None, issues=ISSUES[:1]):
        """A private repository with a README and the label "bug", for a test that changes things."""
        name = name or f"project{next(self._numbers)}"
        repository = self.api("/user/repos", "POST", name=name, private=True, auto_init=True)["full_name"]
        self.api(f"/repos/{repository}/labels", "POST", name="bug", color="#ee0701")
        for title in issues:
            self.api(f"/repos/{repository}/issues", "POST", title=title, body="Only members can read this.")
        return repository
