"""Play the person who signs in to the shop, and print the cookies for `runner session import`."""

import json
import os
from pathlib import Path

import requests

page = f"{os.environ['APP_ORIGIN']}/admin/login/"
with requests.Session() as browser:
    browser.trust_env = False
    form = {
        "csrfmiddlewaretoken": browser.get(page).cookies["csrftoken"],
        "username": "demo",
        "password": Path("/run/secrets/shop-password").read_text().strip(),
    }
    if not browser.post(page, form, allow_redirects=False).is_redirect:
        raise SystemExit("The shop refused the password. Run `docker compose restart shop`, then try again.")
    cookies = [
        {"name": one.name, "value": one.value, "domain": one.domain, "httpOnly": one.has_nonstandard_attr("HttpOnly")}
        for one in browser.cookies
    ]
print(json.dumps(cookies))
