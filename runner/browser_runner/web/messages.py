"""What comes from a client: JSON bodies, and text on a WebSocket."""

from contextlib import suppress

from pydantic import BaseModel, ConfigDict
from starlette.websockets import WebSocket, WebSocketDisconnect


class Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True, use_attribute_docstrings=True)


class WebSocketChannel:
    def __init__(self, websocket: WebSocket) -> None:
        self._websocket = websocket

    async def send(self, message: str) -> None:
        try:
            await self._websocket.send_text(message)
        except (WebSocketDisconnect, RuntimeError):
            raise ConnectionResetError from None

    async def receive(self) -> str | None:
        message = await self._websocket.receive()
        text: str | None = message.get("text")
        return text if message.get("bytes") is None else message["bytes"].decode(errors="replace")

    async def aclose(self) -> None:
        with suppress(WebSocketDisconnect, RuntimeError):
            await self._websocket.close()
