"""Playwright storageState files."""

import json
import os


def cookie(host, name, value, **attributes):
    """An HttpOnly session cookie for `host`. Attributes are spelt as Playwright spells them."""
    defaults = {"path": "/", "expires": -1, "httpOnly": True, "secure": False, "sameSite": "Lax"}
    return {"name": name, "value": value, "domain": host, **defaults, **attributes}


def storage_state(site, cookies=None, local_storage=None):
    """`cookies` is {name: value}, or a list made with `cookie()`. `local_storage` is {name: value}."""
    if isinstance(cookies, dict):
        cookies = [cookie(site.host, name, value) for name, value in cookies.items()]
    items = [{"name": name, "value": value} for name, value in (local_storage or {}).items()]
    return {"cookies": cookies or [], "origins": [{"origin": site.origin, "localStorage": items}] if items else []}


def write_state(path, state):
    with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        json.dump(state, file)
    return path
