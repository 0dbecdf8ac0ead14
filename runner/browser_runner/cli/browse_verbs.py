"""The verbs of `runner browse`: Playwright CLI's, each as a call of one of the MCP tools."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Verb(NamedTuple):
    """`usage` has the tool's arguments: `name`, `[name]` if optional, `name...` for a list, and `--flag[=name]`.

    A suffix gives the type where it is not text: `:n` for a number, `:!` for a switch, and `:*` for a repeatable flag.
    """

    tool: str
    usage: str
    help: str
    fixed: Mapping[str, Any] = {}


_SAVE = "--filename"

VERBS = {
    "goto": Verb("navigate", "url", "Open a web address."),
    "go-back": Verb("navigate_back", "", "Go to the page before."),
    "go-forward": Verb("navigate_forward", "", "Go to the page after."),
    "reload": Verb("reload", "", "Load the page again."),
    "snapshot": Verb("snapshot", f"[target] --depth:n --boxes:! --part:n {_SAVE}", "Show the page, with refs."),
    "find": Verb("find", f"[text] --regex --max-results=maxResults:n {_SAVE}", "Search the whole snapshot."),
    "read-page": Verb("read_page", f"[target] --links:! --part:n {_SAVE}", "Read the page as text."),
    "read-file": Verb("read_file", "name --encoding --part:n", "Read a download or a PDF as text."),
    "read-web": Verb("read_web", "[url] --search --result:n --part:n", "Search or read the open web, signed out."),
    "screenshot": Verb(
        "take_screenshot",
        "[target] --filename --type --full-page=fullPage:! --omit-background=omitBackground:!",
        "Save a picture, and print its path.",
    ),
    "click": Verb("click", "target [button] --modifiers:*", "Click an element."),
    "dblclick": Verb("click", "target [button] --modifiers:*", "Click an element twice.", {"doubleClick": True}),
    "fill": Verb("type", "target text --submit:!", "Put text into a field."),
    "type": Verb("press_sequentially", "text --submit:!", "Type into the element that has the focus."),
    "press": Verb("press_key", "key", "Press a key, such as Enter."),
    "keydown": Verb("keydown", "key", "Hold a key down."),
    "keyup": Verb("keyup", "key", "Release a key."),
    "select": Verb("select_option", "target values...", "Choose from a drop-down list."),
    "check": Verb("check", "target", "Tick a checkbox or a radio button."),
    "uncheck": Verb("uncheck", "target", "Clear a checkbox."),
    "hover": Verb("hover", "target", "Move the mouse over an element."),
    "drag": Verb("drag", "startTarget endTarget", "Drag one element onto another."),
    "drop": Verb("drop", "target --path=paths:*", "Drop files of --in on an element."),
    "upload": Verb("file_upload", "paths...", "Give a file chooser files of --in."),
    "dialog-accept": Verb("handle_dialog", "[promptText]", "Accept a dialog.", {"accept": True}),
    "dialog-dismiss": Verb("handle_dialog", "", "Dismiss a dialog.", {"accept": False}),
    "wait": Verb("wait_for", "--text --text-gone=textGone --time:n", "Wait for text, for seconds, or for a person."),
    "ask-person": Verb("ask_person", "reason", "Ask a person to do a step, such as a CAPTCHA."),
    "mousemove": Verb("mouse_move_xy", "x:n y:n", "Move the mouse to a point."),
    "mousedown": Verb("mouse_down", "[button]", "Hold a mouse button down."),
    "mouseup": Verb("mouse_up", "[button]", "Release a mouse button."),
    "mousewheel": Verb("mouse_wheel", "deltaX:n deltaY:n", "Scroll."),
    "resize": Verb("resize", "width:n height:n", "Set the viewport's size."),
    "tab-list": Verb("tabs", "", "List the tabs.", {"action": "list"}),
    "tab-new": Verb("tabs", "[url] --isolated-context=isolatedContext", "Open a tab.", {"action": "new"}),
    "tab-close": Verb("tabs", "[index:n]", "Close a tab.", {"action": "close"}),
    "tab-select": Verb("tabs", "index:n", "Switch to a tab.", {"action": "select"}),
    "console": Verb("console_messages", "[level] --all:!", "Read the page's console."),
}
for _word, _feature in {
    "color-scheme": "colorScheme",
    "reduced-motion": "reducedMotion",
    "forced-colors": "forcedColors",
    "contrast": "contrast",
    "media": "media",
}.items():
    VERBS[f"set-{_word}"] = Verb("emulate_media", _feature, f"Override the CSS feature {_word}.")
    VERBS[f"clear-{_word}"] = Verb("emulate_media", "", "Remove that override.", {_feature: None})

# These work only where the policy's `tools` names their tool.
OPTIONAL_VERBS = {
    "eval": Verb("evaluate", f"function [target] --format {_SAVE}", "Call a JavaScript function in the page."),
    "run-code": Verb("run_code_unsafe", "[code] --filename", "Run Playwright code."),
    "requests": Verb("network_requests", "--static:! --filter --all:!", "List the page's requests."),
    "request": Verb("network_request", f"index:n {_SAVE}", "Show one request."),
    **{
        part: Verb("network_request", f"index:n {_SAVE}", "Show that part of one request.", {"part": part})
        for part in ("request-headers", "request-body", "response-headers", "response-body")
    },
    "cookie-list": Verb("cookie_list", "--domain --path", "List cookies. The login's hold stand-ins."),
    "cookie-get": Verb("cookie_get", "name", "Show one cookie."),
    "localstorage-list": Verb("localstorage_list", "", "List localStorage."),
    "localstorage-get": Verb("localstorage_get", "key", "Show one item of localStorage."),
    "sessionstorage-list": Verb("sessionstorage_list", "", "List sessionStorage."),
    "sessionstorage-get": Verb("sessionstorage_get", "key", "Show one item of sessionStorage."),
}

# Why a verb of Playwright's CLI is missing, by its first word.
MISSING = {
    word: reason
    for words, reason in {
        "attach detach": "an outside browser would bypass the gate. Lend its login with `open --grant SITE`.",
        "state cookie localstorage sessionstorage": "the login stays outside the sandbox. Use `open --session NAME`.",
        "route unroute network": "requests go as the policy says. Use `open --policy FILE`.",
        "recording generate": "`open --save-job FILE` writes the steps as code.",
        "show tracing video highlight pause resume step": "`open --watch` shows the browser live.",
        "install": "`runner image build` makes the browser, and `runner browse skill` prints the skill.",
        "delete kill": "a browser keeps no data. Use `close` or `close-all`.",
        "webmcp": "a page's own tools are never offered.",
        "pdf": "use `screenshot --full-page`, or `read-page`.",
    }.items()
    for word in words.split()
}
