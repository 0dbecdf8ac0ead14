import pytest

from browser_runner.check.session import guessed_refresh_url
from browser_runner_proxy.policy.sites import Site
from browser_runner_proxy.secrets.login import Login, TokenEndpoint

SIGN_IN, REFRESH = "https://app.example/token", "https://app.example/refresh"


@pytest.mark.parametrize(
    ("endpoints", "guessed"),
    [
        ([], None),
        ([TokenEndpoint(SIGN_IN)], SIGN_IN),
        ([TokenEndpoint(SIGN_IN, keys=("access_token",))], None),
        ([TokenEndpoint(SIGN_IN), TokenEndpoint(REFRESH)], None),
    ],
)
def test_the_place_of_a_refresh_is_a_guess_until_one_is_seen(endpoints, guessed):
    assert guessed_refresh_url(Login((Site.parse("app.example"),)).with_token_endpoints(endpoints)) == guessed
