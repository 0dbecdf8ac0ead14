"""The secrets in a real gate, with real sockets on both sides."""

import asyncio

import httpx
import pytest

from browser_runner_proxy.gate import bodies, delivery
from browser_runner_proxy.gate.flow import Stage
from browser_runner_proxy.secrets.store import LoginEnded
from tests.support.gate import eventually, live_gate, login_for
from tests.support.injectors import NAVIGATION, SECRET
from tests.support.site import Response

pytestmark = pytest.mark.anyio

EVENTS = "text/event-stream"
NEW = "N3wV4lue9Xk2Lm7Qp5Rs8Tw1"


@pytest.mark.threat("secret-publish")
async def test_a_write_with_a_stand_in_is_refused_unasked_and_a_read_goes_as_it_is(site):
    app = site()
    async with live_gate(app, login=login_for(app, SECRET), rule=[{"match": f"POST {app}/a", "tier": "write"}]) as live:
        fake = live.cookie["Cookie"].partition("=")[2]
        async with live.client(headers=live.cookie) as client:
            statuses = [(await client.post(app.url("/a"), data={"t": text})).status_code for text in (fake, "mine")]
            await client.get(app.url(f"/b?q={fake}"))
    assert (statuses, live.denied) == ([403, 200], [(app.name, "misplaced_stand_in")])
    assert [(request.target, request.body) for request in app.requests] == [("/a", b"t=mine"), (f"/b?q={fake}", b"")]
    assert [problem.kind for problem in live.problems] == ["stand_in_misplaced"] * 2


async def test_a_rotation_is_kept_though_the_client_has_left(site):
    app, has_left = site(), []

    @app.route("/poll")
    async def rotate(request):
        await eventually(lambda: has_left)
        return Response("ok", headers={"set-cookie": f"sid={NEW}; HttpOnly"})

    async with live_gate(app, login=login_for(app, SECRET)) as live:
        flows = []
        live.gate.watchers.append(flows.append)
        async with live.client(headers=live.cookie) as client:
            asking = asyncio.create_task(client.get(app.url("/poll")))
            await eventually(lambda: app.seen("/poll"))
            asking.cancel()
        async with live.client(headers=live.cookie) as client:
            await client.get(app.url("/meanwhile"))
            has_left.append(True)
            await eventually(lambda: flows[0].response)
            await client.get(app.url("/after"))
    assert app.seen("/after")[0].cookies == {"sid": NEW}


@pytest.mark.parametrize(("accept", "has_rotated", "is_awaited"), [(EVENTS, 0, 0), (EVENTS, 1, 1), ("*/*", 0, 1)])
async def test_an_event_stream_is_awaited_only_after_a_rotation(site, monkeypatch, accept, has_rotated, is_awaited):
    monkeypatch.setattr("browser_runner_proxy.gate.delivery.ROTATION_WAIT", 3600)
    app, may_answer, flows = site(), [], []
    app.route("/rotate", lambda request: Response("ok", headers={"set-cookie": f"sid={NEW}; HttpOnly"}))

    @app.route("/events")
    async def events(request):
        await eventually(lambda: may_answer)
        return Response("ok")

    async with live_gate(app, login=login_for(app, SECRET)) as live:
        async with live.client(headers=live.cookie) as client:
            await client.get(app.url("/rotate" if has_rotated else "/"))
            live.gate.watchers.append(lambda flow: flow.request.http.path == "/events" and flows.append(flow))
            asking = asyncio.create_task(client.get(app.url("/events"), headers={"accept": accept}))
            await eventually(lambda: app.seen("/events"))
            asking.cancel()
        async with live.client(headers=live.cookie) as client:
            await client.get(app.url("/meanwhile"))
        may_answer += [True] * is_awaited
        await eventually(lambda: flows[0].stage is Stage.DONE)
        may_answer.append(True)
    assert (flows[0].response is not None) == is_awaited


async def test_a_framed_message_arrives_before_the_next_is_sent_and_a_secret_breaks_the_stream_off(site):
    app, heard, frame, failures = site(), [], b"\0\0\0\0\7\n\5hello", set()

    async def frames():
        yield frame
        await eventually(lambda: heard == list(frame))
        yield SECRET.encode()

    app.route("/rpc", lambda request: Response(frames(), headers={"content-type": "application/grpc-web+proto"}))
    async with live_gate(app, login=login_for(app, SECRET)) as live, live.client(headers=live.cookie) as client:
        live.gate.watchers.append(lambda flow: failures.add(flow.failure))
        with pytest.raises(httpx.TransportError):
            async with client.stream("GET", app.url("/rpc")) as answer:
                async for piece in answer.aiter_bytes():
                    heard += piece
    assert heard == list(frame) and any("holds cookie sid" in failure for failure in filter(None, failures))


@pytest.mark.parametrize("pace", ["at once", "with a pause", "steadily"])
async def test_a_sign_in_form_in_place_of_a_page_is_confirmed_by_logged_probes_and_ends_the_run(
    site, monkeypatch, pace
):
    app, begun = site(), [True] if pace == "at once" else []
    if pace == "steadily":
        monkeypatch.setattr(bodies, "PAUSE", 60)
        monkeypatch.setattr(delivery, "PAGE_WAIT", 0.05)

    async def page():
        yield "<h1>Welcome</h1>"
        while pace == "steadily" and not begun:
            yield "<p>Still working</p>"
            await asyncio.sleep(0.01)
        await eventually(lambda: begun)
        yield "<input type=password>"

    app.route("/inbox", lambda request: Response(page()))
    async with live_gate(app, login=login_for(app, SECRET)) as live, live.client(headers=live.cookie) as client:
        with pytest.raises(httpx.TransportError):
            async with client.stream("GET", app.url("/inbox"), headers=NAVIGATION) as answer:
                begun.append(True)
                await answer.aread()
        assert isinstance(live.gate.stopped.result(), LoginEnded)
    assert [event.action for event in live.events].count("gate.probe") == 2
    assert [request.cookies for request in app.requests] == [{"sid": SECRET}, {"sid": SECRET}, {}]
