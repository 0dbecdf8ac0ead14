"""The tools that a client is offered. Names and arguments are Playwright MCP's; its own list is never passed on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

type Schema = dict[str, Any]

REF = "(?:f[0-9]{1,9})?e[0-9]{1,9}"
WAIT = "browser_wait_for"
MOVES = ("browser_navigate", "browser_navigate_back", "browser_navigate_forward", "browser_tabs")  # They give no input.
ADJUSTS_THE_VIEW = ("browser_resize", "browser_emulate_media")


@dataclass(frozen=True, slots=True)
class Tool:
    """`acts` is true for a tool that can make the page do something, and `read_only` for one that changes nothing."""

    name: str
    description: str
    arguments: Mapping[str, Schema] = field(default_factory=dict)
    required: tuple[str, ...] = ()
    acts: bool = True
    read_only: bool = False

    @property
    def schema(self) -> Schema:
        return _record(self.arguments, self.required)


def _text(description: str) -> Schema:
    return {"type": "string", "description": description}


def _flag(description: str) -> Schema:
    return {"type": "boolean", "description": description}


def _number(description: str) -> Schema:
    return {"type": "number", "description": description}


def _index(description: str) -> Schema:
    return {"type": "integer", "minimum": 1, "description": description}


def _choice(description: str, *values: str) -> Schema:
    return _text(description) | {"enum": list(values)}


def _list(description: str, items: Schema | None = None) -> Schema:
    return {"type": "array", "items": items or {"type": "string"}, "description": description}


def _override(*values: str) -> Schema:
    return {"anyOf": [{"type": "string", "enum": list(values)}, {"type": "null"}]}


def _record(properties: Mapping[str, Schema], required: tuple[str, ...]) -> Schema:
    schema = {"type": "object", "properties": dict(properties), "additionalProperties": False}
    return schema | {"required": list(required)} if required else schema


_TARGET = _text('A ref from the last snapshot, such as "e5". Selectors are not accepted.') | {"pattern": f"^{REF}$"}
_LABEL = _text("What the element is, in a few words")
_ELEMENT = {"element": _LABEL, "target": _TARGET}
_FILE = {"filename": _text("Also save the result in the output folder, under this name")}
_PATHS = _list("Files that the operator gave with --in, by name or path")
_ALL = _flag("Go back to the start of the session, not just to the last navigation")
_FIELD = {
    **_ELEMENT,
    "name": _text("The field's label"),
    "type": _choice("The kind of field", "textbox", "checkbox", "radio", "combobox", "slider"),
    "value": _text('Its text; "true" or "false" for a checkbox; the label of an option for a combobox'),
}

_PART = {"part": _index("Which part of a long text to show")}
_BUTTON = {"button": _choice("The mouse button; left by default", "left", "right", "middle")}
_POINT = {"x": _number("CSS pixels from the viewport's left"), "y": _number("CSS pixels from its top")}

CLOSE = Tool("browser_close", "Destroy the browser with all its tabs. The next call gets a fresh one.", acts=False)
ASK_PERSON = Tool(
    "browser_ask_person",
    "Ask a person to do a step on the current page that only they can, such as a CAPTCHA or a confirmation. "
    "Not for signing in: the gate asks for that by itself.",
    {"reason": _text("What the person should do, in a sentence") | {"minLength": 1, "maxLength": 500}},
    ("reason",),
    acts=False,
)
READ_WEB = Tool(
    "browser_read_web",
    "Read the open web as text, in a separate, signed-out browser. Give one of search, result and url. "
    "Search for plain words and then open a result: a url of your own may need a person's yes.",
    {
        "search": _text("What to search for. The provider sees it.") | {"minLength": 1, "maxLength": 300},
        "result": _index("The number of a result of the last search") | {"maximum": 10},
        "url": _text("An http or https URL") | {"maxLength": 2000},
        "links": _flag("Give each link's URL too; true by default"),
        **_PART,
    },
    acts=False,
    read_only=True,
)

STANDARD = (
    Tool("browser_navigate", "Open a web address.", {"url": _text("An http or https URL")}, ("url",)),
    Tool("browser_navigate_back", "Return to the page before this one."),
    Tool(
        "browser_snapshot",
        "Show the whole page, with refs to act on and links' URLs. Other tools give only what has changed. "
        "With target, depth or boxes, nothing is left out or shortened.",
        {
            "target": _TARGET,
            "depth": _number("How many levels of the tree to show"),
            "boxes": _flag("Add each element's place in the viewport, as [box=x,y,width,height]"),
            "part": _index("Which part of the last snapshot to show. Part 1 takes a new snapshot."),
            **_FILE,
        },
        acts=False,
        read_only=True,
    ),
    Tool(
        "browser_read_page",
        "Read the page, or one element, as plain text: the cheapest way to read. It has no refs.",
        {"target": _TARGET, "links": _flag("Give each link's URL too"), **_PART, **_FILE},
        acts=False,
        read_only=True,
    ),
    Tool(
        "browser_read_file",
        "Read a download, or a file that the operator gave, as text. It takes PDFs and text files.",
        {
            "name": _text("The file's name, as a reply gave it"),
            "encoding": _text("Of a text file: utf-8 by default, or such as windows-1252, utf-16, utf-16be, shift_jis"),
            **_PART,
        },
        ("name",),
        acts=False,
        read_only=True,
    ),
    Tool(
        "browser_find",
        "Search the whole snapshot, however long, and show the matching elements with their refs.",
        {
            "text": _text("Text to look for, in any letter case. Give this or regex."),
            "regex": _text("A regular expression; write /error/i to add flags"),
            "maxResults": _number("The most matches to show"),
            **_FILE,
        },
        acts=False,
        read_only=True,
    ),
    Tool(
        "browser_take_screenshot",
        "See the page, or one element, as an image. To act on the page, use a snapshot's refs.",
        {
            **_ELEMENT,
            "type": _choice("The image's format; png by default", "png", "jpeg", "webp"),
            "fullPage": _flag("The whole page, not just the viewport"),
            "scale": _choice("Which pixels to count in; css by default", "css", "device"),
            "omitBackground": _flag("Leave the default background transparent"),
            **_FILE,
        },
        acts=False,
        read_only=True,
    ),
    Tool(
        "browser_click",
        "Click an element.",
        {
            **_ELEMENT,
            "doubleClick": _flag("Click twice"),
            **_BUTTON,
            "modifiers": _list("Keys to hold", _choice("A key", "Alt", "Control", "ControlOrMeta", "Meta", "Shift")),
        },
        ("target",),
    ),
    Tool("browser_hover", "Move the mouse over an element.", _ELEMENT, ("target",)),
    Tool(
        "browser_drag",
        "Drag one element onto another.",
        {"startElement": _LABEL, "startTarget": _TARGET, "endElement": _LABEL, "endTarget": _TARGET},
        ("startTarget", "endTarget"),
    ),
    Tool(
        "browser_type",
        "Put text into a field.",
        {
            **_ELEMENT,
            "text": _text("The text"),
            "submit": _flag("Press Enter afterwards"),
            "slowly": _flag("Press one key at a time, for pages that listen to keys"),
        },
        ("target", "text"),
    ),
    Tool(
        "browser_fill_form",
        "Set several fields in one step.",
        {"fields": _list("The fields", _record(_FIELD, ("target", "name", "type", "value")))},
        ("fields",),
    ),
    Tool(
        "browser_select_option",
        "Choose from a drop-down list.",
        {**_ELEMENT, "values": _list("The options to choose")},
        ("target", "values"),
    ),
    Tool("browser_press_key", "Press one key.", {"key": _text('A character, or a name such as "Enter"')}, ("key",)),
    Tool("browser_file_upload", "Answer an open file chooser. With no paths, cancel it.", {"paths": _PATHS}),
    Tool(
        "browser_drop",
        "Drop files or data on an element, as if from outside the page.",
        {
            **_ELEMENT,
            "paths": _PATHS,
            "data": {"type": "object", "additionalProperties": {"type": "string"}, "description": "Text by MIME type"},
        },
        ("target",),
    ),
    Tool(
        "browser_handle_dialog",
        "Answer the page's alert, confirm or prompt dialog.",
        {"accept": _flag("OK, or else Cancel"), "promptText": _text("The answer to a prompt")},
        ("accept",),
    ),
    Tool(
        "browser_tabs",
        "List the tabs, or open, close or switch to one.",
        {
            "action": _choice("What to do", "list", "new", "close", "select"),
            "index": _number("The tab to close or select; close defaults to the current one"),
            "url": _text("An http or https URL for a new tab"),
            "isolatedContext": _text("Open the new tab in a separate, signed-out context of this name"),
        },
        ("action",),
    ),
    Tool(
        "browser_wait_for",
        "Wait until text shows or goes, or for some time. Other tools already wait for the page to settle. "
        "After HELD, call it with no arguments to wait for the person's answer.",
        {
            "time": _number("Seconds, up to 30. With text or textGone, the longest wait."),
            "text": _text("Text that should show"),
            "textGone": _text("Text that should go"),
        },
        acts=False,
        read_only=True,
    ),
    Tool(
        "browser_resize",
        "Set the viewport's size.",
        {"width": _number("In pixels"), "height": _number("In pixels")},
        ("width", "height"),
        acts=False,
    ),
    Tool(
        "browser_emulate_media",
        "Override the page's CSS media features. null removes an override.",
        {
            "colorScheme": _override("light", "dark"),
            "reducedMotion": _override("reduce", "no-preference"),
            "forcedColors": _override("active", "none"),
            "contrast": _override("more", "no-preference"),
            "media": _override("screen", "print"),
        },
        acts=False,
    ),
    Tool(
        "browser_console_messages",
        "Read the page's console.",
        {
            "level": _choice("The least severe level to show; info by default", "error", "warning", "info", "debug"),
            "all": _ALL,
            **_FILE,
        },
        acts=False,
        read_only=True,
    ),
)

# Offered with --caps vision.
VISION = (
    Tool("browser_mouse_move_xy", "Move the mouse to a point.", _POINT, ("x", "y")),
    Tool(
        "browser_mouse_click_xy",
        "Click at a point.",
        {
            **_POINT,
            **_BUTTON,
            "clickCount": _number("How many clicks; 1 by default"),
            "delay": _number("Milliseconds to hold the button"),
        },
        ("x", "y"),
    ),
    Tool(
        "browser_mouse_drag_xy",
        "Drag from one point to another with the left button.",
        {name: _number("CSS pixels in the viewport") for name in ("startX", "startY", "endX", "endY")},
        ("startX", "startY", "endX", "endY"),
    ),
    Tool("browser_mouse_down", "Press a mouse button, and hold it.", _BUTTON),
    Tool("browser_mouse_up", "Release a mouse button.", _BUTTON),
    Tool(
        "browser_mouse_wheel",
        "Scroll with the mouse wheel.",
        {"deltaX": _number("Pixels to the right"), "deltaY": _number("Pixels down")},
    ),
)

_KEY_NAME = {"key": _text('A character, or a name such as "Shift"')}

# Playwright's CLI has these and its MCP server does not, so only `runner browse` offers them.
SHELL_ONLY = (
    Tool("browser_navigate_forward", "Go to the page after this one."),
    Tool("browser_reload", "Load the page again."),
    Tool("browser_check", "Tick a checkbox or a radio button.", _ELEMENT, ("target",)),
    Tool("browser_uncheck", "Clear a checkbox.", _ELEMENT, ("target",)),
    Tool(
        "browser_press_sequentially",
        "Type text into the element that has the focus.",
        {"text": _text("The text"), "submit": _flag("Press Enter afterwards")},
        ("text",),
    ),
    Tool("browser_keydown", "Press a key, and hold it.", _KEY_NAME, ("key",)),
    Tool("browser_keyup", "Release a key.", _KEY_NAME, ("key",)),
)

_KEY = {"key": _text("The item's key")}
_PARTS = ("request-headers", "request-body", "response-headers", "response-body")

# Offered only where the policy's `tools` names them.
OPTIONAL = (
    Tool(
        "browser_evaluate",
        "Call a JavaScript function in the page.",
        {
            **_ELEMENT,
            "function": _text("Such as () => document.title. It is passed the target, if there is one."),
            "format": _choice("How to print the result", "json", "string", "default"),
            **_FILE,
        },
        ("function",),
    ),
    Tool(
        "browser_run_code_unsafe",
        "Run Playwright code, with all the rights that the sandbox has.",
        {
            "code": _text("Such as async (page) => page.title()"),
            "filename": _text("A file of --in that holds the code"),
        },
    ),
    Tool(
        "browser_network_requests",
        "List the page's requests, by number.",
        {
            "static": _flag("Include images, fonts and scripts that loaded"),
            "filter": _text("A regular expression for the URL"),
            "all": _ALL,
            **_FILE,
        },
        acts=False,
        read_only=True,
    ),
    Tool(
        "browser_network_request",
        "Show one request and its response.",
        {"index": _index("Its number in browser_network_requests"), "part": _choice("Only this", *_PARTS), **_FILE},
        ("index",),
        acts=False,
        read_only=True,
    ),
    Tool(
        "browser_cookie_list",
        "List cookies. Those of the login hold stand-ins.",
        {"domain": _text("Only this domain"), "path": _text("Only this path")},
        acts=False,
        read_only=True,
    ),
    Tool("browser_cookie_get", "Show one cookie.", {"name": _text("Its name")}, ("name",), acts=False, read_only=True),
    Tool("browser_localstorage_list", "List the page's localStorage.", acts=False, read_only=True),
    Tool("browser_localstorage_get", "Show one item of localStorage.", _KEY, ("key",), acts=False, read_only=True),
    Tool("browser_sessionstorage_list", "List the page's sessionStorage.", acts=False, read_only=True),
    Tool("browser_sessionstorage_get", "Show one item of sessionStorage.", _KEY, ("key",), acts=False, read_only=True),
)
