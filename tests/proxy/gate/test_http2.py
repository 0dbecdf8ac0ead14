"""The shortcuts in transport/http2.py, each against plain h2 at the other end or by its side."""

import h2.events
import pytest
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import ProtocolError
from h2.settings import SettingCodes
from hypothesis import given, settings
from hypothesis import strategies as st

from browser_runner_proxy.transport.http2 import Http2, PlainEncoder

REQUEST = [(":method", "POST"), (":scheme", "https"), (":authority", "app.test"), (":path", "/")]
STREAMS = (1, 3)


def connected(**client_settings):
    client, server = H2Connection(), Http2(H2Configuration(client_side=False))
    server.encoder = PlainEncoder()
    client.initiate_connection()
    server.initiate_connection()
    client.update_settings({SettingCodes[name]: value for name, value in client_settings.items()})
    for stream in STREAMS:
        client.send_headers(stream, REQUEST)
    server.receive_data(client.data_to_send())
    client.receive_data(server.data_to_send())
    server.receive_data(client.data_to_send())
    return client, server


def gather(events, bodies):
    for event in events:
        if isinstance(event, h2.events.DataReceived):
            bodies[event.stream_id] += event.data


def content(number, size):
    return (bytes(range(number, 251)) * (size // 200 + 1))[:size]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(STREAMS), st.integers(0, 90_000)), max_size=8), st.integers(5000, 200_000))
def test_what_is_sent_arrives_whole_and_within_the_windows(pieces, window):
    client, server = connected(INITIAL_WINDOW_SIZE=window)
    sent, received = dict.fromkeys(STREAMS, b""), dict.fromkeys(STREAMS, b"")
    for stream in STREAMS:
        server.send_headers(stream, [(b":status", b"200")])
    for number, (stream, size) in enumerate(pieces):
        server.send_data(stream, content(number, size))
        sent[stream] += content(number, size)
    while data := server.data_to_send():
        gather(events := client.receive_data(data), received)
        for event in events:
            if isinstance(event, h2.events.DataReceived):
                client.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        server.receive_data(client.data_to_send())
    assert received == sent


def test_no_data_is_framed_for_a_stream_that_has_ended():
    _, server = connected()
    server.send_headers(1, [(b":status", b"200")], end_stream=True)
    server.data_to_send()
    with pytest.raises(ProtocolError):
        server.send_data(1, b"x" * 50_000)
    assert b"xxx" not in server.data_to_send()


@pytest.mark.parametrize("table_size", [0, 65536])
def test_plain_fields_are_read_back(table_size):
    client, server = connected(HEADER_TABLE_SIZE=table_size)
    fields = [(b":status", b"200"), *((b"x-size", b"v" * size) for size in (0, 126, 127, 128, 20_000))]
    server.send_headers(1, fields)
    assert client.receive_data(server.data_to_send())[0].headers == fields
