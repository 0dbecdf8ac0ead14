import base64

import pytest

from browser_runner_proxy.secrets.api_keys import ApiKey
from tests.support.injectors import APP, SECRET, Browser, response

pytestmark = pytest.mark.anyio


def holding(spec="KEY=app.example.com", value=SECRET):
    browser = Browser(api_keys=[ApiKey.parse(spec, {"KEY": value})])
    return browser, browser.injector.environment()["KEY"]


def basic(pair):
    return f"Basic {base64.b64encode(pair.encode()).decode()}"


@pytest.mark.parametrize(("header", "form"), [("Authorization", "Bearer {}"), ("X-Api-Key", "{}"), ("api-key", "{}")])
async def test_a_key_goes_where_the_usual_sdks_put_it(header, form):
    browser, fake = holding(value=f"{SECRET}\n")
    answer = await browser.go(APP, {header: form.format(fake)}, site=response(f"Bad key {SECRET}", 401))
    assert browser.seen[-1].headers.get(header) == form.format(SECRET)
    assert answer.body.decode() == f"Bad key {fake}"


@pytest.mark.threat("secret-publish")
@pytest.mark.parametrize(
    ("url", "header", "goes"),
    [
        (APP, "x-key", True),
        (APP, "authorization", False),
        (APP, "user-agent", False),
        ("https://other.example.com", "x-key", False),
        ("http://app.example.com", "x-key", False),
    ],
)
async def test_a_key_has_one_header_at_one_site(url, header, goes):
    browser, fake = holding("KEY=app.example.com,header=X-Key")
    await browser.go(url, {header: fake})
    assert (SECRET in str(list(browser.seen[-1].headers))) == goes


@pytest.mark.threat("foreign-key")
async def test_the_site_takes_no_other_credential():
    browser, fake = holding()
    await browser.go(site=response(headers={"set-cookie": "balancer=1"}))
    headers = {"x-api-key": fake, "authorization": "Bearer mine", "api-key": fake, "cookie": "sid=mine; balancer=1"}
    await browser.go(f"{APP}/v1?api_key=mine&n=1", {**headers, "X_Goog_Api_Key": "mine"})
    sent = browser.seen[-1]
    assert sent.target == "/v1?n=1"
    assert dict(sent.headers.without("accept-encoding")) == {"x-api-key": SECRET, "cookie": "balancer=1"}
    removed = {
        problem.message.partition(" was")[0] for problem in browser.problems if problem.kind == "credential_removed"
    }
    assert removed == {"the header authorization", "the header api-key", "the cookie sid", "a key in the query"}


@pytest.mark.parametrize(("value", "pair"), [("demo:pässword", "{}"), (SECRET, "demo:{}"), (SECRET, "{}:")])
async def test_http_basic(value, pair):
    browser, fake = holding(value=value)
    real = basic(pair.format(value))
    answer = await browser.go(APP, {"authorization": basic(pair.format(fake))}, site=response(real))
    assert browser.seen[-1].headers.get("authorization") == real
    assert value.encode()[2:-2] not in base64.b64decode(answer.body.split()[1])
    assert fake.count(":") == value.count(":")


async def test_a_password_is_not_put_in_the_user_name_beside_it():
    browser, fake = holding()
    await browser.go(APP, {"authorization": basic(f"<{fake}>:{fake}")})
    assert browser.seen[-1].headers.get("authorization") == basic(f"<{fake}>:{SECRET}")


@pytest.mark.parametrize(
    ("spec", "value", "message"),
    [
        ("KEY", SECRET, "a variable and a site"),
        (f"KEY={SECRET}", SECRET, "must be the site"),
        (f"sk-{SECRET}=example.com", SECRET, "a variable and a site"),
        ("KEY=*", SECRET, "every site"),
        ("KEY=example.com,header=Host", SECRET, "cannot carry"),
        ("KEY=example.com", "", "not set"),
        ("KEY=example.com", f"{SECRET}\r\nX: 1", "one line"),
    ],
)
def test_a_mistake_is_named_and_the_key_is_not(spec, value, message):
    with pytest.raises(ValueError, match=message) as error:
        ApiKey.parse(spec, {"KEY": value})
    assert SECRET.lower() not in str(error.value).lower()


@pytest.mark.threat("secret-misdirected")
@pytest.mark.parametrize(
    ("url", "value", "challenge", "is_answered"),
    [
        (APP, "demo:password", 'Negotiate, Basic realm="a"', True),
        (APP, "demo:password", 'Bearer realm="basic"', False),
        (APP, SECRET, "Basic", False),
        ("https://other.example.com", "demo:password", "Basic", False),
        ("http://app.example.com", "demo:password", "Basic", False),
    ],
)
async def test_a_basic_challenge_is_answered_only_by_a_pair_at_its_own_site(url, value, challenge, is_answered):
    browser, _ = holding(value=value)
    exchange = await browser.injector.prepare(browser.request(url), credentials=True)
    assert exchange.request.headers.get("authorization") is None
    asking = response(headers={"www-authenticate": challenge}).headers
    assert [exchange.answers_challenge(401, asking) for _ in range(2)] == [is_answered, False]
    await browser.go(url)
    expected = basic(value) if is_answered else None
    assert [request.headers.get("authorization") for request in (exchange.request, browser.seen[-1])] == [expected] * 2
