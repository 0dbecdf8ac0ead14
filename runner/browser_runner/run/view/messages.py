"""All that a viewer can say. Each kind of input becomes one fixed command; nothing is passed on as it came."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

MAX_MESSAGE = 64 * 1024

type Command = tuple[str, dict[str, Any]]
type _Fraction = Annotated[float, Field(ge=0, le=1)]
type _Distance = Annotated[float, Field(ge=-10_000, le=10_000)]
type _Modifiers = Annotated[int, Field(ge=0, le=15)]
type _Name = Annotated[str, Field(max_length=64)]
type _Text = Annotated[str, Field(max_length=10_000)]

_SHIFT = 8
_BUTTON_BITS = {"none": 0, "left": 1, "right": 2, "middle": 4}


class _Message(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)


class Drawn(_Message):
    """The last frame is on the screen, so the next may come."""

    type: Literal["drawn"]


class ShowTab(_Message):
    type: Literal["tab"]
    id: int


class Fit(_Message):
    """Lay a sign-in's page out for the viewer's screen."""

    type: Literal["fit"]
    width: Annotated[int, Field(ge=280, le=1600)]
    height: Annotated[int, Field(ge=280, le=1200)]


class Finish(_Message):
    """The person has signed in. `insists` after being told that it does not look so."""

    type: Literal["finish"]
    insists: bool = False


class Trust(_Message):
    """Make this origin, which the gate has offered, one of the sign-in's sites."""

    type: Literal["trust"]
    origin: str


class InputEvent(_Message):
    def command(self, width: float, height: float) -> Command:
        """For a page of this size."""
        raise NotImplementedError


class Mouse(InputEvent):
    type: Literal["mouse"]
    action: Literal["mousePressed", "mouseReleased", "mouseMoved"]
    x: _Fraction
    y: _Fraction
    button: Literal["none", "left", "middle", "right"] = "none"
    clicks: Annotated[int, Field(ge=0, le=3)] = 0
    modifiers: _Modifiers = 0

    def command(self, width: float, height: float) -> Command:
        held = 0 if self.action == "mouseReleased" else _BUTTON_BITS[self.button]
        place = {"type": self.action, "x": self.x * width, "y": self.y * height, "modifiers": self.modifiers}
        return "Input.dispatchMouseEvent", {**place, "button": self.button, "buttons": held, "clickCount": self.clicks}


class Wheel(InputEvent):
    type: Literal["wheel"]
    x: _Fraction
    y: _Fraction
    dx: _Distance
    dy: _Distance

    def command(self, width: float, height: float) -> Command:
        place = {"type": "mouseWheel", "x": self.x * width, "y": self.y * height}
        return "Input.dispatchMouseEvent", {**place, "deltaX": self.dx, "deltaY": self.dy}


class Key(InputEvent):
    type: Literal["key"]
    down: bool
    key: _Name
    code: _Name = ""
    number: Annotated[int, Field(ge=0, le=255)] = 0
    modifiers: _Modifiers = 0

    def command(self, width: float, height: float) -> Command:
        text = "\r" if self.key == "Enter" else self.key
        types = self.down and len(text) == 1 and not self.modifiers & ~_SHIFT
        return "Input.dispatchKeyEvent", {
            "type": "keyDown" if types else "rawKeyDown" if self.down else "keyUp",
            "key": self.key,
            "code": self.code,
            "windowsVirtualKeyCode": self.number,
            "modifiers": self.modifiers,
            "text": text if types else "",
        }


class Text(InputEvent):
    """Pasted, or from a phone's keyboard."""

    type: Literal["text"]
    text: _Text

    def command(self, width: float, height: float) -> Command:
        return "Input.insertText", {"text": self.text}


class HistoryStep(InputEvent):
    type: Literal["step"]
    to: Literal["back", "reload"]

    def command(self, width: float, height: float) -> Command:
        return ("Runtime.evaluate", {"expression": "history.back()"}) if self.to == "back" else ("Page.reload", {})


class CloseDialog(InputEvent):
    type: Literal["dialog"]
    accept: bool
    text: _Text = ""

    def command(self, width: float, height: float) -> Command:
        return "Page.handleJavaScriptDialog", {"accept": self.accept, "promptText": self.text}


type Message = Drawn | ShowTab | Fit | Finish | Trust | Mouse | Wheel | Key | Text | HistoryStep | CloseDialog

_ADAPTER: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="type")])


def parse_message(text: str) -> Message:
    """Raises ValueError."""
    if len(text) > MAX_MESSAGE:
        raise ValueError("too long")
    return _ADAPTER.validate_json(text)
