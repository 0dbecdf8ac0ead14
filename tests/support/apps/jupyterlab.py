"""JupyterLab behind a password. `files` is the folder that it serves."""

import hashlib
import json

from tests.support.apps.base import App, installed

NO_NEWS = {"@jupyterlab/apputils-extension:notification": {"fetchNews": "false", "checkForUpdates": False}}


class JupyterLab(App):
    host = "jupyter.localhost"

    def start(self):
        self.files = self.folder / "files"
        self.files.mkdir()
        digest = hashlib.sha256(f"{self.password}salt".encode()).hexdigest()
        settings = {
            "ServerApp": {
                "ip": "127.0.0.1",
                "port": self.port,
                "port_retries": 0,
                "root_dir": str(self.files),
                "local_hostnames": [self.host],
                "allow_root": True,
                "jpserver_extensions": {"jupyter_lsp": False},
            },
            # A password, because JupyterLab writes a token into its own page.
            "PasswordIdentityProvider": {"hashed_password": f"sha256:salt:{digest}"},
            "FileContentsManager": {"delete_to_trash": False},
            "LabApp": {
                "open_browser": False,
                "news_url": None,
                "check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
                "extension_manager": "readonly",
            },
        }
        (self.folder / "jupyter_server_config.json").write_text(json.dumps(settings))
        (self.folder / "labconfig").mkdir()
        (self.folder / "labconfig/default_setting_overrides.json").write_text(json.dumps(NO_NEWS))
        self.spawn([installed("apps/bin/python"), "-m", "jupyterlab"], {"JUPYTER_CONFIG_DIR": str(self.folder)})

    def log_in(self, client):
        client.get("/login")
        reply = client.post("/login", data={"_xsrf": client.cookies["_xsrf"], "password": self.password})
        assert reply.is_redirect, f"signing in answered {reply.status_code}"
