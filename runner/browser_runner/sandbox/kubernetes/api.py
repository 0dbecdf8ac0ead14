"""The few requests that we make of the API server, and what to say when they fail."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import aiohttp

from browser_runner.errors import RunnerError
from browser_runner.sandbox.kubernetes.credentials import load_credentials
from browser_runner.terminal import one_line

type Json = dict[str, Any]

_PATIENCE = aiohttp.ClientTimeout(total=30, sock_connect=10)
_TRIES = 5
# The API server passes this version through to the node as it is. The next, it takes apart and frames anew.
_EXEC_PROTOCOL = "v4.channel.k8s.io"
_ACCESS = "Apply deploy/kubernetes, and check RUNNER_KUBERNETES_NAMESPACE."


class ApiRefused(RunnerError):
    def __init__(self, status: int, message: str) -> None:
        advice = {401: "Check that `kubectl get pods` works.", 403: _ACCESS, 404: _ACCESS}.get(status, "")
        if "exceeded quota" in message:
            advice = "Wait for other runs to end, or raise the quota."
        elif "RuntimeClass" in message:
            advice = "Check RUNNER_RUNTIME."
        super().__init__(f"Kubernetes refused: {one_line(message).rstrip('.')}.\n{advice}".strip())
        self.status = status


class Api:
    """The Pods of one namespace. Not by the library's CoreV1Api, whose import takes as long as all the rest."""

    def __init__(self, session: aiohttp.ClientSession, namespace: str) -> None:
        self._session = session
        self._credentials = load_credentials()
        self._pods = f"/api/v1/namespaces/{namespace}/pods"

    @classmethod
    @asynccontextmanager
    async def open(cls, namespace: str) -> AsyncIterator["Api"]:
        async with aiohttp.ClientSession(timeout=_PATIENCE) as session:
            yield cls(session, namespace)

    @property
    def url(self) -> str:
        return self._credentials.url

    async def version(self) -> str:
        return str((await self._request("GET", "/version"))["gitVersion"])

    async def create(self, pod: Json) -> Json:
        return await self._request("POST", self._pods, json=pod)

    async def reread(self, pod: Json) -> Json | None:
        """None once it is gone, even if another Pod has taken its name."""
        try:
            now = await self._request("GET", self._path(pod))
        except ApiRefused as error:
            if error.status != 404:
                raise
            return None
        return now if now["metadata"]["uid"] == pod["metadata"]["uid"] else None

    async def find(self, **query: str) -> list[Json]:
        return list((await self._request("GET", self._pods, params=query))["items"])

    async def delete(self, pod: Json) -> None:
        """Delete a Pod, if it is still there.

        Never by force: the name must stay taken for as long as the uid is in use, and a forced deletion of a Pod
        that is starting can crash a kubelet."""
        options = {"preconditions": {"uid": pod["metadata"]["uid"]}}
        try:
            await self._request("DELETE", self._path(pod), json=options)
        except ApiRefused as error:
            if error.status not in (404, 409):
                raise

    async def exec(self, pod: Json, container: str, argv: Sequence[str]) -> aiohttp.ClientWebSocketResponse[bool]:
        query = [("container", container), *((name, "true") for name in ("stdin", "stdout", "stderr"))]
        with self._explained():
            try:
                websocket: aiohttp.ClientWebSocketResponse[bool] = await self._session.ws_connect(
                    f"{self.url}{self._path(pod)}/exec",
                    params=[*query, *(("command", word) for word in argv)],
                    protocols=[_EXEC_PROTOCOL],
                    timeout=aiohttp.ClientWSTimeout(ws_close=1),
                    **self._access(),
                )
            except aiohttp.WSServerHandshakeError as error:
                raise ApiRefused(error.status, f"an exec in the sandbox's Pod got the status {error.status}") from None
        return websocket

    def _path(self, pod: Json) -> str:
        return f"{self._pods}/{pod['metadata']['name']}"

    def _access(self) -> dict[str, Any]:
        ours = self._credentials
        return {"ssl": ours.tls, "server_hostname": ours.server_name, "proxy": ours.proxy, "headers": ours.headers}

    async def _request(self, method: str, path: str, **options: Mapping[str, Any]) -> Json:
        """Tries again when the server is busy, and once with new credentials, since a token can expire in a run."""
        for attempt in range(_TRIES):
            with self._explained():
                reply = await self._session.request(
                    method, self.url + path, allow_redirects=False, **self._access(), **dict[str, Any](options)
                )
                is_json = reply.content_type == "application/json"
                body: Json = await reply.json() if is_json else {"message": (await reply.text(errors="replace"))[:200]}
            if reply.status < 300 and is_json:
                return body
            if reply.status == 401 and attempt == 0:
                self._credentials = load_credentials()
            elif reply.status == 429:
                await asyncio.sleep(attempt + 1)
            else:
                break
        raise ApiRefused(reply.status, str(body.get("message") or reply.reason))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, OSError, ValueError) as error:
            # Not the error's repr, which holds the request's headers.
            cause = one_line(str(getattr(error, "os_error", error))) or "it did not answer in time"
            raise RunnerError(
                f"Kubernetes could not be reached at {one_line(self.url)}: {cause}. Check that `kubectl version` works."
            ) from None
