"""The console's form for a sign-in."""

import math
import re
from collections.abc import Callable

from browser_runner.errors import InputError, reading
from browser_runner.run.sign_in import SignInRequest
from browser_runner.sessions.addresses import front_page, site_of, with_scheme
from browser_runner.sessions.importers.select import check_sites
from browser_runner.sessions.vault import Vault
from browser_runner.sessions.vault_info import check_name
from browser_runner.settings import parse_duration
from browser_runner.store.database import Store
from browser_runner.web.messages import Strict
from browser_runner_proxy.policy.sites import Site


class SignInForm(Strict):
    """As typed. Sites are separated by spaces or commas."""

    session: str
    url: str
    sites: str = ""
    via: str = ""
    ttl: str = "7d"

    def request(self) -> SignInRequest:
        url = with_scheme(self.url.strip())
        if not re.match("https?://", url, re.IGNORECASE):
            raise InputError("Address: give the sign-in page, such as https://git.example.com/user/login.")
        site_of(url)
        wanted = SignInRequest(
            session=check_name(self.session.strip()),
            url=url,
            sites=_field("Sites to keep", _sites, self.sites),
            via=_field("Also reach", _sites, self.via),
            ttl=_field("Keep for", parse_duration, self.ttl),
        )
        check_sites(wanted.kept_sites)
        return wanted


def suggest(store: Store, session: str) -> SignInForm:
    """The form for signing a stored session in again."""
    info, login = Vault(store).info(session), Vault(store).export(session)
    site = login.sites[0]
    url, page = front_page(site), next(iter(login.signed_out_patterns), "*")
    if script := Vault(store).script(session):
        url = script.url.partition("?")[0]
    elif "*" not in page and (page.startswith("/") or site.matches_host(_host_in(page))):
        url = url + page if page.startswith("/") else page
    minutes = math.ceil(round(info.expires_at - info.saved_at) / 60)
    size, unit = next((size, unit) for size, unit in ((1440, "d"), (60, "h"), (1, "m")) if minutes % size == 0)
    return SignInForm(session=session, url=url, sites=" ".join(info.sites), ttl=f"{minutes // size}{unit}")


def _host_in(url: str) -> str:
    try:
        return site_of(url).host
    except InputError:
        return ""


def _sites(text: str) -> tuple[str, ...]:
    return tuple(str(Site.parse(word)) for word in text.replace(",", " ").split())


def _field[T](label: str, parse: Callable[[str], T], text: str) -> T:
    with reading(label):
        return parse(text)
