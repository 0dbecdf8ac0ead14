"""A WebSocket's messages are judged on their way out, scrubbed on their way in, and otherwise unchanged."""

import asyncio
import random
import tomllib

import pytest
from wsproto.events import BytesMessage, CloseConnection, Ping, Pong, TextMessage

from tests.support.gate import ScriptedPerson, eventually, live_gate, login_for
from tests.support.wire import WebSocket

pytestmark = pytest.mark.anyio

SECRET = "Zq8vK2mXw9Lr4Tn7Bc5Hd3Jf"


def rule_for(s, tier="write", **more):
    return [{"match": f"WS {s.name}/", "tier": tier, **more}]


@pytest.mark.parametrize("tls", [False, True])
async def test_large_empty_and_fragmented_messages(site, ca_file, tls):
    s, blob = site(tls=tls), random.Random(1).randbytes(5_000_000)
    async with live_gate(s, ca_file=ca_file, rule=rule_for(s)) as gate:
        socket = await WebSocket.through(gate, s, more="Sec-WebSocket-Extensions: permessage-deflate\r\n")
        socket.send(TextMessage("é", message_finished=False), Ping(b"p"), TextMessage("€"))
        assert [await socket.receive(), await socket.receive()] == [Pong(b"p"), "é€"]
        socket.send(BytesMessage(blob), TextMessage(""))
        assert [await socket.receive(), await socket.receive()] == [blob, ""]
        socket.writer.close()


async def test_a_hundred_thousand_messages_arrive_before_the_close(raw_site):
    count = 100_000

    async def serve(reader, writer):
        socket = await WebSocket.accept(reader, writer)
        writer.write(b"".join(b"\x82\x04" + n.to_bytes(4) for n in range(count)))
        socket.send(CloseConnection(4001, "done"))

    s = raw_site(serve)
    async with live_gate(s.name, rule=rule_for(s, "read")) as gate:
        socket = await WebSocket.through(gate, s)
        expected = b"".join(b"\x82\x04" + n.to_bytes(4) for n in range(count)) + b"\x88\x06\x0f\xa1done"
        assert await socket.reader.readexactly(len(expected)) == expected
        assert gate.gate.memory._held < 1 << 20
        socket.writer.close()
    assert [event.action for event in gate.events] == ["websocket", "websocket.close"]


async def test_a_close_follows_the_last_message_and_gets_the_sites_own_reply(raw_site):
    received = []

    async def serve(reader, writer):
        socket = await WebSocket.accept(reader, writer)
        await asyncio.sleep(0.2)
        received.extend([len(await socket.receive()), await socket.receive()])
        socket.send(CloseConnection(4002, "bye"))

    s = raw_site(serve)
    async with live_gate(s.name, rule=rule_for(s)) as gate:
        socket = await WebSocket.through(gate, s)
        socket.send(BytesMessage(bytes(8_000_000)), CloseConnection(4001, "done"))
        assert [await socket.receive(), await socket.receive()] == [CloseConnection(4002, "bye"), None]
        socket.writer.close()
    assert received == [8_000_000, CloseConnection(4001, "done")]


@pytest.mark.threat("websocket-command")
async def test_a_read_socket_passes_only_the_listed_messages(site):
    s = site()
    async with live_gate(s, rule=rule_for(s, "read", send=["watch *"])) as gate:
        socket = await WebSocket.through(gate, s)
        socket.send(TextMessage("drop ", message_finished=False), TextMessage("watch a"), BytesMessage(b"drop"))
        socket.send(*[TextMessage("drop")] * 100, TextMessage("watch " + "a" * 2_000_000))
        socket.send(TextMessage("wat", message_finished=False), TextMessage("ch b"))
        assert await socket.receive() == "watch b"
        socket.writer.close()
    assert (s.messages, gate.denied) == (["watch b"], [(s.name, "message_not_admitted")] * 20)


@pytest.mark.threat("websocket-command")
async def test_a_read_socket_passes_no_text_in_a_ping_or_a_close(raw_site):
    received = []

    async def serve(reader, writer):
        received.append(await (await WebSocket.accept(reader, writer)).receive())

    s = raw_site(serve)
    async with live_gate(s.name, rule=rule_for(s, "read")) as gate:
        socket = await WebSocket.through(gate, s)
        socket.send(Ping(b"drop"), Pong(b"drop"), CloseConnection(1000, "drop"))
        await eventually(lambda: received)
        socket.writer.close()
    assert received == [CloseConnection(1000, "")]


async def test_a_dropped_message_is_reported_with_the_pattern_that_would_admit_it(site):
    s = site()
    async with live_gate(s, rule=rule_for(s, "read", send=["ping"])) as gate:
        socket = await WebSocket.through(gate, s)
        socket.send(TextMessage('{"type":"watch","name":"private"}'), TextMessage("ping"))
        assert await socket.receive() == "ping"
        socket.writer.close()
    [problem] = gate.problems
    assert (problem.kind, problem.outcome, s.messages) == ("message_not_admitted", "refused", ["ping"])
    assert tomllib.loads(problem.fix.partition("rule: ")[2]) == {"send": ['{"type":"watch"*']}
    assert gate.events[-1].details["messages"] == {"sent": 1, "unjudged": 0, "dropped": 1, "received": 1}


@pytest.mark.threat("websocket-command")
@pytest.mark.parametrize("rule", [None, {"tier": "write"}, {"tier": "read", "send": ["*"]}])
async def test_messages_that_pass_unjudged_are_counted_and_a_yes_says_so(site, rule):
    s, person = site(), ScriptedPerson()
    async with live_gate(s, person=person, rule=rule_for(s, **rule) if rule else []) as gate:
        opening = asyncio.create_task(WebSocket.through(gate, s))
        if rule is None:
            await person.answer("approved")
            assert "every later message" in person.asked[0].why
        socket = await opening
        socket.send(TextMessage("a"), TextMessage("b"))
        assert [await socket.receive(), await socket.receive()] == ["a", "b"]
        socket.writer.close()
    assert [(problem.kind, problem.message[:2]) for problem in gate.problems] == [("unjudged_messages", "2 ")]
    assert [event.details["messages"]["unjudged"] for event in gate.events if event.action == "websocket.close"] == [2]


@pytest.mark.threat("secret-echo")
async def test_an_echo_is_scrubbed_from_fragments_pings_and_the_close(raw_site):
    async def serve(reader, writer):
        socket = await WebSocket.accept(reader, writer)
        socket.send(TextMessage(SECRET[:9], message_finished=False), Ping(SECRET.encode()), TextMessage(SECRET[9:]))
        socket.send(CloseConnection(1008, SECRET))
        await reader.read()

    s = raw_site(serve)
    async with live_gate(s.name, login=login_for(s, SECRET), rule=rule_for(s, "read")) as gate:
        stand_in = gate.cookie["Cookie"].removeprefix("sid=")
        socket = await WebSocket.through(gate, s, more=f"Cookie: sid={stand_in}\r\n")
        assert [await socket.receive(), await socket.receive()] == [stand_in, CloseConnection(1008, stand_in)]
        socket.writer.close()


async def test_unfinished_messages_share_one_limit(site):
    s = site()
    async with live_gate(s, rule=rule_for(s)) as gate:
        gate.gate.memory.limit = 100_000
        first, second = await WebSocket.through(gate, s), await WebSocket.through(gate, s)
        for socket in (first, second):
            socket.send(BytesMessage(bytes(60_000), message_finished=False), Ping())
        assert (await first.receive(), (await second.receive()).code) == (Pong(), 1009)
        first.send(BytesMessage(b""))
        assert len(await first.receive()) == 60_000
        first.writer.close()
        second.writer.close()


async def test_a_stop_closes_the_socket_at_both_ends(site):
    s = site()
    async with live_gate(s, rule=rule_for(s)) as gate:
        socket = await WebSocket.through(gate, s)
        gate.gate.stop(Exception())
        assert await socket.receive() is None
        await eventually(lambda: s.open_connections == 0)
        socket.writer.close()
