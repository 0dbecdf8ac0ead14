"""A real run with a made-up login, against two servers on this machine's loopback. Nothing else is dialled."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from browser_runner.audit.reading import read_lines
from browser_runner.audit.verify import overall, verify_stored
from browser_runner.errors import RunnerError
from browser_runner.run.plan import Plan, make_plan
from browser_runner.run.spec import RunSpec
from browser_runner.run.start import start_run
from browser_runner.sandbox.job import Job
from browser_runner.store.database import Store

_TIMEOUT = 120
_PAGE = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok"


@dataclass(slots=True)
class _TrialServer:
    port: int = 0
    connections: int = 0
    heard: list[bytes] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Trial:
    """`seen` is the probe's own account, as JSON. The rest was observed outside the sandbox."""

    run_id: str
    seen: str
    login_arrived: bool
    login_entered: bool
    forbidden_connections: int
    log_is_intact: bool
    log_has_secret: bool


async def run_trial(plan: Plan, store: Store) -> Trial:
    """With the plan's image and actor. Raises RunnerError if the run does not end well."""
    secret = secrets.token_hex(16)
    async with _serving() as allowed, _serving() as forbidden:
        query = f"note={secrets.token_hex(16)}"
        job = Job.from_file(Path(__file__).with_name("probe.py"), [str(allowed.port), str(forbidden.port), query])
        cookie = {"name": "sid", "value": secret, "domain": "127.0.0.1", "path": "/", "httpOnly": True}
        spec = RunSpec(
            job=job,
            image=plan.spec.image,
            actor=plan.actor,
            task="runner check",
            allow=(f"http://127.0.0.1:{allowed.port}",),
            state=json.dumps({"cookies": [cookie], "origins": []}).encode(),
            approvals="deny",
            timeout=_TIMEOUT,
        )
        run_id, seen = await _run(make_plan(spec, store), store)
    log = "".join(read_lines(store, run_id))
    return Trial(
        run_id=run_id,
        seen=seen,
        login_arrived=any(secret.encode() in head for head in allowed.heard),
        login_entered=secret in seen,
        forbidden_connections=forbidden.connections,
        log_is_intact=overall(verify_stored(store, [run_id])) == "intact",
        log_has_secret=secret in log or query in log,
    )


async def _run(plan: Plan, store: Store) -> tuple[str, str]:
    said = bytearray()

    def keep_end(data: bytes) -> None:
        said[:] = (said + data)[-300:]

    async with start_run(plan, store) as run:
        await run.execute(keep_end, keep_end)
    result = run.result
    if result.exit_code or result.value_json is None:
        raise RunnerError(result.problem or f"The probe failed: {said.decode(errors='replace').strip()!r}")
    return result.run_id, result.value_json


@asynccontextmanager
async def _serving() -> AsyncIterator[_TrialServer]:
    record = _TrialServer()

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        record.connections += 1
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            record.heard.append(await reader.readuntil(b"\r\n\r\n"))
            writer.write(_PAGE)
        writer.close()

    server = await asyncio.start_server(answer, "127.0.0.1", 0)
    record.port = server.sockets[0].getsockname()[1]
    try:
        yield record
    finally:
        server.close()
