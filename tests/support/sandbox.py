"""A real sandbox with no gate: its proxy connections are answered by a table of pages."""

import asyncio
import secrets
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from json import loads
from textwrap import dedent

from browser_runner.sandbox.engine import open_engine
from browser_runner.sandbox.files import Receiver
from browser_runner.sandbox.forms import Form, form_of
from browser_runner.sandbox.job import Job
from browser_runner.sandbox.launch import SandboxSpec
from browser_runner.sandbox.sandbox import Sandbox
from browser_runner.settings import load_settings
from browser_runner_proxy.transport.authority import Authority
from tests.support.containers import containers_of


class Web:
    """Plain HTTP. A route is HTML, (header lines, body), or an async function that returns one of these."""

    def __init__(self, routes=None):
        self.routes = routes or {}
        self.heads = []

    @property
    def urls(self):
        return [head.split()[1] for head in self.heads]

    async def __call__(self, stream):
        head = b""
        while b"\r\n\r\n" not in head:
            if not (data := await stream.read()):
                return
            head += data
        self.heads.append(head.decode())
        reply = self.routes.get(self.urls[-1], "ok")
        reply = await reply() if callable(reply) else reply
        headers, body = reply if isinstance(reply, tuple) else ("content-type: text/html", reply.encode())
        reply = f"HTTP/1.1 200 OK\r\n{headers}\r\nconnection: close\r\ncontent-length: {len(body)}\r\n\r\n"
        stream.write(reply.encode() + body)


@dataclass
class Ran:
    exit_code: int
    line: str | None
    stdout: str
    stderr: str

    @property
    def value(self):
        assert self.exit_code == 0, self.stderr
        return loads(self.line or self.stdout.splitlines()[-1])


def launch(*, settings=None, harness=True, script=None, **spec):
    form = form_of(script) if script else Form.SYNC
    spec = SandboxSpec(secrets.token_hex(6), harness=form if harness and form is not Form.PROGRAM else None, **spec)
    started = open_engine(replace(load_settings(), **settings or {})).launch(spec)
    authority = Authority()
    started.trust(authority.pem, authority.spki)
    return spec.run_id, started


@asynccontextmanager
async def claimed(web=None, *, state=None, env=None, user_agent=None, emulation=None, **options):
    """Also checks that the container is gone as soon as the block is left."""
    run_id, started = launch(**options)
    async with Sandbox.open(started) as sandbox:
        sandbox.run_id = run_id
        sandbox.refused = await sandbox.claim(
            on_connection=web or Web(), state=state, env=env, user_agent=user_agent, emulation=emulation
        )
        yield sandbox
    assert not await asyncio.to_thread(containers_of, run_id)


async def run(sandbox, job, *args, stdin=None, trace=False):
    """`job` is Python source, or a command as a list."""
    if isinstance(job, str):
        job = Job.from_source(dedent(job), args=args, trace=trace)
    elif isinstance(job, list):
        job = Job.from_command(job)
    stdout, stderr = bytearray(), bytearray()
    result = await sandbox.run_job(job, stdout.extend, stderr.extend, stdin)
    return Ran(result.exit_code, result.value, stdout.decode(), stderr.decode())


async def get_files(sandbox, out, admit=None, **options):
    receiver = Receiver(out, 2**30, admit)
    await sandbox.get_files(receiver, **options)
    return receiver.outputs
