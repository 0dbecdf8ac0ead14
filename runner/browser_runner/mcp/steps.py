"""One call in one sandbox: check, confirm, act, let the page settle, show what changed, bring out new files."""

import asyncio
import base64
import re
from collections.abc import Coroutine
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from browser_runner.mcp.arguments import Arguments, confine, refs_in
from browser_runner.mcp.confirm import confirm, origin_of, shown_fields
from browser_runner.mcp.files import Files
from browser_runner.mcp.job_file import JobFile, StepEffects
from browser_runner.mcp.playwright_client import MAX_IMAGE, BrowserError, ExtractedText, PlaywrightMcp, ToolReply
from browser_runner.mcp.questions import LONGEST_HOLD, Questions
from browser_runner.mcp.reader import WebReader, WebVisit
from browser_runner.mcp.reply import CallRefused, Outcome
from browser_runner.mcp.settle import IDLE_TIMER, Settler
from browser_runner.mcp.snapshots import PART_SIZE, Snapshots, bounded, describe_tabs, part_of, split
from browser_runner.mcp.takeover import OfferView, take_over
from browser_runner.mcp.tools import ADJUSTS_THE_VIEW, ASK_PERSON, CLOSE, MOVES, READ_WEB, WAIT, Tool
from browser_runner.mcp.traffic import StepTraffic
from browser_runner_proxy.http import Origin
from browser_runner_proxy.transport.streams import first_of

if TYPE_CHECKING:
    from browser_runner.run.run import Run

_TYPE = ("browser_type", "browser_fill_form", "browser_press_sequentially")
_OPEN_A_PAGE = ("browser_navigate", "browser_tabs")
# Playwright MCP's own account of the page. Ours is taken later, when the page has settled.
_PAGE_SECTIONS = re.compile(r"^### (?:Page|Open tabs|Modal state|Events)\n(?:(?!### ).*\n?)*", re.MULTILINE)
_COLOURS = re.compile(r"\x1b\[\d+m")
_OTHER_ENCODING = 'Read it again with its encoding: a CSV from Excel or a bank is usually "windows-1252".'
_TICK = 0.02


@dataclass(frozen=True, slots=True)
class _Call:
    tool: Tool
    arguments: Arguments
    save_as: str | None
    visit: WebVisit | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class _Deferred:
    """A call that waits for a person's yes. It is carried out only within a later call, so never behind another."""

    call: _Call
    origin: Origin | None
    consent: asyncio.Task[None]


class StepRunner:
    def __init__(
        self,
        run: "Run",
        playwright: PlaywrightMcp,
        questions: Questions,
        *,
        confirms: bool,
        offer_view: OfferView,
        job_file: JobFile | None,
    ) -> None:
        self.snapshots = Snapshots()
        self._run, self._playwright, self._questions = run, playwright, questions
        self._confirms, self._offer_view, self._job_file = confirms, offer_view, job_file
        self._traffic = StepTraffic()
        self._settler = Settler(self._traffic, playwright)
        self._files = Files(run, playwright, questions)
        self._reader = WebReader(run, questions)
        self._deferred: _Deferred | None = None
        self._last_text: tuple[object, list[str]] = (None, [])
        run.watch_requests(self._traffic.watch)

    def close(self) -> None:
        self._withdraw()
        self._files.close()

    async def call(self, tool: Tool, given: Arguments) -> Outcome:
        """`given` fits the tool's schema. Raises CallRefused."""
        call = _Call(tool, *confine(tool, given, self._run.plan.inputs))
        for ref in refs_in(call.arguments):
            self.snapshots.element(ref)
        try:
            outcome = await self._once_agreed(call)
        except BrowserError as error:
            outcome = _failure(f"### Error\n{error}")
        if self._person_has_page():
            return outcome
        return outcome.then(await self._files.bring_out(on_request=tool.name == WAIT))

    def refuse_if_taken_over(self, name: str) -> None:
        if self._person_has_page() and name not in (WAIT, ASK_PERSON.name, CLOSE.name):
            raise CallRefused("A person has this page. Call browser_wait_for, which returns when they hand it back.")

    async def _once_agreed(self, call: _Call) -> Outcome:
        """Carry out the call, after a person's yes if it needs one. The same call again waits for the same answer."""
        deferred = self._deferred
        if not (
            deferred
            and (call.tool.name == WAIT or call == deferred.call or call.tool == deferred.call.tool == ASK_PERSON)
        ):
            self.refuse_if_taken_over(call.tool.name)
            if call.tool == READ_WEB and not self._has_text_for(call):
                call = replace(call, visit=await self._reader.plan_visit(call.arguments))
            if not (call.tool == ASK_PERSON or (self._confirms and _acts(call)) or (call.visit and call.visit.why_ask)):
                return await self._perform(call)
            self._withdraw()
            self._deferred = deferred = await self._ask(call)
        while not deferred.consent.done() and self._worth_waiting(on_request=True):
            await asyncio.wait([deferred.consent], timeout=_TICK)
        if not deferred.consent.done():
            waits = (
                "A person has been asked to take the page"
                if self._person_has_page()
                else "This action is not taken yet"
            )
            return Outcome((f"{waits}.",))
        self._deferred = None
        deferred.consent.result()
        if deferred.call.tool == ASK_PERSON:
            return (await self._observe(whole=True)).noting("A person has handed the page back.")
        if await self._origin(deferred.call) != deferred.origin:
            raise CallRefused(
                "The page has gone to another site since the person was asked, so the action was not taken."
            )
        return await self._perform(deferred.call)

    async def _ask(self, call: _Call) -> _Deferred:
        origin = await self._origin(call)
        consent: Coroutine[Any, Any, None]
        if call.tool == ASK_PERSON:
            consent = take_over(self._run, self._playwright, self._offer_view, call.arguments["reason"])
        elif call.visit:
            consent = self._reader.ask(call.visit)
        else:
            fields = shown_fields(call.arguments, self.snapshots)
            consent = confirm(self._run, call.tool.name, call.arguments, origin, fields)
        return _Deferred(call, origin, asyncio.create_task(consent))

    async def _origin(self, call: _Call) -> Origin | None:
        if call.visit:
            return call.visit.origin
        return origin_of(call.arguments.get("url") or (await self._playwright.view(tree=False)).url)

    def _withdraw(self) -> None:
        if self._deferred and not self._deferred.consent.cancel():
            self._deferred.consent.exception()  # A no that nobody came back for.
        self._deferred = None

    def _person_has_page(self) -> bool:
        return bool(self._deferred and self._deferred.call.tool == ASK_PERSON and not self._deferred.consent.done())

    def _worth_waiting(self, *, on_request: bool) -> bool:
        return self._questions.are_worth_waiting_for(on_request=on_request)

    async def _perform(self, call: _Call) -> Outcome:
        name = call.tool.name
        if _acts(call) or name in ADJUSTS_THE_VIEW:
            return await self._act(call)
        if name == WAIT:
            return await self._wait(call.arguments)
        if name in ("browser_read_page", "browser_read_file", READ_WEB.name):
            return await self._read(call)
        if name == "browser_snapshot":
            return await self._snapshot(call)
        if name == "browser_tabs":
            return describe_tabs(await self._playwright.view(tree=False), always_list=True)
        return await self._inspect(call)

    async def _act(self, call: _Call) -> Outcome:
        name, arguments = call.tool.name, call.arguments
        if name not in MOVES:
            await self._require_page()
        draft = await self._job_file.prepare(self._playwright, name, arguments) if self._job_file else None
        self._traffic.begin_step()
        await self._playwright.ask("begin", typed=name in _TYPE and not arguments.get("submit"))
        # Playwright's call lasts until the next page comes, and its part is over once the gate holds the request.
        reply = await first_of(self._playwright.call(name, arguments), self._until_page_is_held())
        outcome = await self._result_of(call, reply) if reply else Outcome()
        after = None
        try:
            outcome = outcome.then(await self._observe(whole=name in _OPEN_A_PAGE))
            after = await self._playwright.view(tree=False) if draft else None
        finally:
            if self._job_file and draft and not (reply and reply.failed):
                effects = StepEffects(self._traffic.writes, self._traffic.saw_download, self._settler.used_messages)
                self._job_file.add(draft, after, effects)
        return outcome

    async def _until_page_is_held(self) -> None:
        while not self._traffic.holds_a_page(earlier_too=False):
            await asyncio.sleep(_TICK)

    async def _require_page(self) -> None:
        if self._traffic.holds_a_page() and (await self._playwright.view(tree=False)).leaving:
            raise CallRefused("This tab waits for a held request. Use another tab, or call browser_wait_for.")

    async def _wait(self, arguments: Arguments) -> Outcome:
        """While a question is open, a wait with no text ends with the person's answer."""
        outcome = Outcome()
        is_for_text = bool(arguments.get("text") or arguments.get("textGone"))
        is_for_person = self._traffic.holds_a_page() or (bool(self._questions.open) and not is_for_text)
        if is_for_person:
            self._questions.start_hold(min(arguments.get("time") or LONGEST_HOLD, LONGEST_HOLD))
        elif any(arguments.values()):
            reply = await self._playwright.call(WAIT, arguments)
            if reply.failed:
                outcome = _failure(reply.text)
            elif self._job_file:
                self._job_file.add_wait(arguments)
        return outcome.then(await self._observe(whole=False, on_request=is_for_person))

    async def _observe(self, *, whole: bool, on_request: bool = False) -> Outcome:
        unrest = await self._settle(on_request=on_request)
        return self.snapshots.show(await self._playwright.view(), only_changes=not whole).then(unrest)

    async def _settle(self, *, on_request: bool = False) -> Outcome:
        def waits_for_person() -> bool:
            # A question that the page raised between calls can be put in a form only while a call is open.
            is_held = self._traffic.is_held(earlier_too=on_request or self._questions.client_asks)
            return is_held and self._worth_waiting(on_request=on_request)

        signs = await self._settler.settle(waits_for_person)
        if signs == [IDLE_TIMER]:  # No reason for the model to spend a call on waiting.
            return Outcome((f"{IDLE_TIMER.capitalize()}.",))
        if signs:
            return Outcome((f"The page may still be changing: {'; '.join(signs)}. To see more, use {WAIT}.",))
        return Outcome()

    async def _snapshot(self, call: _Call) -> Outcome:
        arguments = call.arguments
        if (part := int(arguments.get("part", 1))) > 1:
            return self.snapshots.part(part)
        unrest = await self._settle()
        view = await self._playwright.view(boxes=bool(arguments.get("boxes")))
        if any(arguments.get(name) for name in ("target", "depth", "boxes")):
            outcome = self.snapshots.show_detail(view, arguments.get("target"), arguments.get("depth"))
        else:
            outcome = self.snapshots.show(view, full=True)
        if view.nodes is not None:
            await self._save(call, self.snapshots.whole)
        return outcome.then(unrest)

    async def _read(self, call: _Call) -> Outcome:
        arguments, name, outcome = call.arguments, call.tool.name, Outcome()
        if not self._has_text_for(call):
            if call.visit:
                self._last_text = None, []  # After another search, the same number is another result.
                outcome, text = await self._reader.read(call.visit, links=arguments.get("links", True))
                if text is None:
                    return outcome
            elif name == "browser_read_file":
                text = await self._files.read(arguments["name"], arguments.get("encoding", "utf-8"))
            else:
                outcome = await self._settle()
                outcome = describe_tabs(await self._playwright.view(tree=False)).then(outcome)
                text = await self._playwright.read_page(arguments.get("target"), links=bool(arguments.get("links")))
            outcome = outcome.noting(*_losses(text, name))
            self._last_text = _source(call), split(text.text, PART_SIZE)
            await self._save(call, text.text)
        return outcome.then(part_of(self._last_text[1], int(arguments.get("part", 1)), "Text", name))

    def _has_text_for(self, call: _Call) -> bool:
        """Later parts are of the text that the first was cut from, so that none is skipped if the page changes."""
        return int(call.arguments.get("part", 1)) > 1 and self._last_text[0] == _source(call)

    async def _inspect(self, call: _Call) -> Outcome:
        await self._require_page()
        name = call.tool.name
        unrest = await self._settle() if name in ("browser_find", "browser_take_screenshot") else Outcome()
        reply = await self._playwright.call(name, call.arguments)
        if name == "browser_find" and not reply.failed:
            self.snapshots.learn(await self._playwright.view())
        return (await self._result_of(call, reply)).then(unrest)

    async def _result_of(self, call: _Call, reply: ToolReply) -> Outcome:
        if reply.failed:
            return _failure(reply.text)
        text = _PAGE_SECTIONS.sub("", reply.text)
        await self._save(call, reply.image.data if reply.image else text)
        if call.tool.name != "browser_take_screenshot":
            return Outcome() if call.tool.name == "browser_tabs" else bounded(text)
        if reply.image is None or len(reply.image.data) > MAX_IMAGE:
            return Outcome(("The image is too large. Ask for a jpeg, the viewport or one element.",), failed=True)
        return Outcome(images=(reply.image,))

    async def _save(self, call: _Call, content: str | bytes) -> None:
        """By way of /job/out, so that it passes the same checks as any file that leaves the sandbox."""
        if call.save_as:
            data = content if isinstance(content, bytes) else content.encode(errors="replace")
            await self._playwright.ask("save", name=call.save_as, data=base64.b64encode(data).decode())


def _acts(call: _Call) -> bool:
    return call.tool.acts and call.arguments.get("action") != "list"


def _source(call: _Call) -> object:
    return call.tool.name, {name: value for name, value in call.arguments.items() if name != "part"}


def _failure(text: str) -> Outcome:
    quoted = bounded(_COLOURS.sub("", _PAGE_SECTIONS.sub("", text)))
    return replace(quoted, failed=True).noting("The browser reported an error, which is quoted below.")


def _losses(text: ExtractedText, tool: str) -> list[str]:
    notes = [f"Only the first {len(text.text):,} characters can be read."] if text.cut else []
    if tool == "browser_read_file" and (unreadable := text.text.count("\ufffd")):
        notes.append(f"{unreadable} character(s) could not be decoded, and are shown as \ufffd. {_OTHER_ENCODING}")
    return notes
