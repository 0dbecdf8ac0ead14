"""An environment without the state, key, keyring or proxy settings of whoever runs the tests."""

import base64
import os


def isolate(patch, folder):
    """Use a pytest.MonkeyPatch to keep everything in `folder`."""
    for name in list(os.environ):
        if name.startswith("RUNNER_") or name.lower().endswith("_proxy") or name == "DBUS_SESSION_BUS_ADDRESS":
            patch.delenv(name)
    patch.setenv("RUNNER_SERVER", "local")  # Not a service that is installed for this account.
    patch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")
    use_folder(patch, folder)


def use_folder(patch, folder):
    patch.setenv("RUNNER_HOME", str(folder / "runner-home"))
    patch.setenv("RUNNER_KEY", base64.urlsafe_b64encode(os.urandom(32)).decode())
    for kind in ("config", "state", "data"):
        patch.setenv(f"XDG_{kind.upper()}_HOME", str(folder / kind))
