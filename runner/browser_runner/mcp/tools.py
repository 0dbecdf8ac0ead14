"""The tools that a client is offered. Names and arguments are Playwright MCP's; its own list is never passed on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

type Schema = dict[str, Any]

REF = "(?:f[0-9]{1,9})?e[0-9]{1,9}"


@dataclass(frozen=True, slots=True)
class Tool:
    """`acts` is false for a tool that only looks."""

    name: str
    description: str
    arguments: Mapping[str, Schema] = field(default_factory=dict)
    required: tuple[str, ...] = ()
    acts: bool = True

    @property
    def schema(self) -> Schema:
        return _record(self.arguments, self.required)


def text(description: str) -> Schema:
    return {"type": "string", "description": description}


def _flag(description: str) -> Schema:
    return {"type": "boolean", "description": description}


def _number(description: str) -> Schema:
    return {"type": "number", "description": description}


def _index(description: str) -> Schema:
    return {"type": "integer", "minimum": 1, "description": description}


def _choice(description: str, *values: str) -> Schema:
    return text(description) | {"enum": list(values)}


def _list(description: str, items: Schema | None = None) -> Schema:
    return {"type": "array", "items": items or {"type": "string"}, "description": description}


def _override(*values: str) -> Schema:
    return {"anyOf": [{"type": "string", "enum": list(values)}, {"type": "null"}]}


def _record(properties: Mapping[str, Schema], required: tuple[str, ...]) -> Schema:
    schema = {"type": "object", "properties": dict(properties), "additionalProperties": False}
    return schema | {"required": list(required)} if required else schema


_TARGET = text('A ref from the last snapshot, such as "e5". Selectors are not accepted.') | {"pattern": f"^{REF}$"}
_LABEL = text("What the element is, in a few words")
_ELEMENT = {"element": _LABEL, "target": _TARGET}
_FILE = {"filename": text("Also save the result in the output folder, under this name")}
_PATHS = _list("Files that the operator gave with --in, by name or path")
_ALL = _flag("Go back to the start of the session, not just to the last navigation")
_FIELD = {
    **_ELEMENT,
    "name": text("The field's label"),
    "type": _choice("The kind of field", "textbox", "checkbox", "radio", "combobox", "slider"),
    "value": text('Its text; "true" or "false" for a checkbox; the label of an option for a combobox'),
}

CLOSE = Tool("browser_close", "Destroy the browser with all its tabs. The next call gets a fresh one.", acts=False)

STANDARD = (
    Tool("browser_navigate", "Open a web address.", {"url": text("An http or https URL")}, ("url",)),
    Tool("browser_navigate_back", "Return to the page before this one."),
    Tool(
        "browser_snapshot",
        "Read the page as an accessibility tree, with a ref for each element. A long one comes in parts.",
        {
            "target": _TARGET,
            "depth": _number("How many levels of the tree to show"),
            "boxes": _flag("Add each element's place in the viewport, as [box=x,y,width,height]"),
            "part": _index("Which part of the last snapshot to show. Part 1 takes a new snapshot."),
            **_FILE,
        },
        acts=False,
    ),
    Tool(
        "browser_find",
        "Search the whole snapshot, however long, and show the matching elements with their refs.",
        {
            "text": text("Text to look for, in any letter case. Give this or regex."),
            "regex": text("A regular expression; write /error/i to add flags"),
            "maxResults": _number("The most matches to show"),
            **_FILE,
        },
        acts=False,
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
    ),
    Tool(
        "browser_click",
        "Click an element.",
        {
            **_ELEMENT,
            "doubleClick": _flag("Click twice"),
            "button": _choice("The mouse button; left by default", "left", "right", "middle"),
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
            "text": text("The text"),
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
    Tool("browser_press_key", "Press one key.", {"key": text('A character, or a name such as "Enter"')}, ("key",)),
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
        {"accept": _flag("OK, or else Cancel"), "promptText": text("The answer to a prompt")},
        ("accept",),
    ),
    Tool(
        "browser_tabs",
        "List the tabs, or open, close or switch to one.",
        {
            "action": _choice("What to do", "list", "new", "close", "select"),
            "index": _number("The tab to close or select; close defaults to the current one"),
            "url": text("An http or https URL for a new tab"),
            "isolatedContext": text("Open the new tab in a separate, signed-out context of this name"),
        },
        ("action",),
    ),
    Tool(
        "browser_wait_for",
        "Wait until text shows or goes, or for some time. Other tools already wait for the page to settle.",
        {
            "time": _number("Seconds, up to 30. With text or textGone, the longest wait."),
            "text": text("Text that should show"),
            "textGone": text("Text that should go"),
        },
        acts=False,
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
    ),
)

_KEY = {"key": text("The item's key")}
_PARTS = ("request-headers", "request-body", "response-headers", "response-body")

# Offered only where the policy's `tools` names them.
OPTIONAL = (
    Tool(
        "browser_evaluate",
        "Call a JavaScript function in the page.",
        {
            **_ELEMENT,
            "function": text("Such as () => document.title. It is passed the target, if there is one."),
            "format": _choice("How to print the result", "json", "string", "default"),
            **_FILE,
        },
        ("function",),
    ),
    Tool(
        "browser_run_code_unsafe",
        "Run Playwright code, with all the rights that the sandbox has.",
        {"code": text("Such as async (page) => page.title()"), "filename": text("A file of --in that holds the code")},
    ),
    Tool(
        "browser_network_requests",
        "List the page's requests, by number.",
        {
            "static": _flag("Include images, fonts and scripts that loaded"),
            "filter": text("A regular expression for the URL"),
            "all": _ALL,
            **_FILE,
        },
        acts=False,
    ),
    Tool(
        "browser_network_request",
        "Show one request and its response.",
        {"index": _index("Its number in browser_network_requests"), "part": _choice("Only this", *_PARTS), **_FILE},
        ("index",),
        acts=False,
    ),
    Tool(
        "browser_cookie_list",
        "List cookies. Those of the login hold stand-ins.",
        {"domain": text("Only this domain"), "path": text("Only this path")},
        acts=False,
    ),
    Tool("browser_cookie_get", "Show one cookie.", {"name": text("Its name")}, ("name",), acts=False),
    Tool("browser_localstorage_list", "List the page's localStorage.", acts=False),
    Tool("browser_localstorage_get", "Show one item of localStorage.", _KEY, ("key",), acts=False),
    Tool("browser_sessionstorage_list", "List the page's sessionStorage.", acts=False),
    Tool("browser_sessionstorage_get", "Show one item of sessionStorage.", _KEY, ("key",), acts=False),
)
