"""One step in one sandbox: check, confirm, act, let the page settle, take a snapshot, bring out new files."""

import base64
import re
from dataclasses import replace
from typing import TYPE_CHECKING

from browser_runner.mcp.arguments import Arguments, confine, refs_in
from browser_runner.mcp.confirm import confirm
from browser_runner.mcp.inside import MAX_IMAGE, Inside, ToolReply
from browser_runner.mcp.options import McpOptions
from browser_runner.mcp.questions import Questions
from browser_runner.mcp.reply import Outcome
from browser_runner.mcp.settle import settle
from browser_runner.mcp.snapshots import Snapshots, bounded
from browser_runner.mcp.tools import Tool
from browser_runner.mcp.traffic import Traffic
from browser_runner.run.transfers import copy_out

if TYPE_CHECKING:
    from browser_runner.run.run import Run

_CHANGE_THE_VIEW = ("browser_wait_for", "browser_resize", "browser_emulate_media")
_SNAPSHOT = "browser_snapshot"
_BLOCKED_BY_DIALOG = re.compile(r"\A### Error\n.*does not handle the modal state\.\n")
_PAGE_SECTIONS = re.compile(r"^### (?:Page|Open tabs|Modal state)\n(?:(?!### ).*\n?)*", re.MULTILINE)


class Session:
    def __init__(self, run: "Run", inside: Inside, options: McpOptions, questions: Questions) -> None:
        self.run = run
        self._inside = inside
        self._options = options
        self._tools = {tool.name: tool for tool in options.tools}
        self._questions = questions
        self._snapshots = Snapshots()
        self._traffic = Traffic()
        run.watch_requests(self._traffic.watch)

    async def call(self, name: str, given: Arguments) -> Outcome:
        """`given` fits the tool's schema. Raises Refusal."""
        tool = self._tools[name]
        arguments, save_as = confine(tool, given, self.run.plan.inputs)
        if name == _SNAPSHOT and (part := int(arguments.pop("part", 1))) > 1:
            return self._snapshots.part(part)
        for ref in refs_in(arguments):
            self._snapshots.element(ref)
        acts = tool.acts and arguments.get("action") != "list"
        if acts and self._options.confirm_actions:
            await confirm(self.run, name, arguments, self._snapshots, (await self._inside.look()).url)
        self._traffic.begin_step()
        await self._inside.ask("begin")
        reply = await self._inside.call(name, arguments)
        if save_as and not reply.failed:
            await self._save(save_as, reply)
        if acts or name in _CHANGE_THE_VIEW:
            outcome = await self._after_action(reply)
        else:
            outcome = self._what_was_seen(tool, reply)
        return outcome.then(await self._bring_out_files())

    async def until_idle(self) -> None:
        await self._inside.until_idle()

    async def _after_action(self, reply: ToolReply) -> Outcome:
        rested = await self._settle()
        view = await self._inside.call(_SNAPSHOT, {})
        outcome = replace(bounded(_PAGE_SECTIONS.sub("", reply.text)), failed=reply.failed)
        if reply.failed:
            outcome = outcome.noting("The browser reported an error, which is quoted below.")
        outcome = outcome.then(self._snapshots.take(_BLOCKED_BY_DIALOG.sub("", view.text)))
        if (unanswered := self._traffic.end_step()) or not rested:
            why = f"has {unanswered} request(s) unanswered, perhaps long polls" if unanswered else "keeps changing"
            return outcome.noting(f"The page {why}. If something is missing, use browser_wait_for.")
        return outcome

    async def _settle(self) -> bool:
        # A question that the page raised between calls can be put to the person only while a call is open.
        return await settle(self._traffic, self._inside, earlier_holds_too=self._questions.client_asks)

    def _what_was_seen(self, tool: Tool, reply: ToolReply) -> Outcome:
        if reply.failed:
            return replace(bounded(reply.text), failed=True).noting("The browser reported an error, quoted below.")
        if tool.name == _SNAPSHOT:
            return self._snapshots.take(reply.text)
        if tool.name == "browser_find":
            self._snapshots.learn(reply.text)
        if tool.name != "browser_take_screenshot":
            return bounded(reply.text)
        if reply.image is None or len(reply.image.data) > MAX_IMAGE:
            return Outcome(
                ("The image is too large to show. Ask for a jpeg, the viewport or one element.",), failed=True
            )
        return Outcome(images=(reply.image,))

    async def _save(self, name: str, reply: ToolReply) -> None:
        """By way of /job/out, so that it passes the same checks as any file that leaves the sandbox."""
        data = reply.image.data if reply.image else reply.text.encode(errors="replace")
        await self._inside.ask("save", name=name, data=base64.b64encode(data).decode())

    async def _bring_out_files(self) -> Outcome:
        run = self.run
        if not (names := await self._inside.files()):
            return Outcome()
        copied = await copy_out(run.sandbox, run.plan, run.store.settings, run.person, run.log, run.report)
        await self._inside.ask("retire", names=names)
        if run.plan.spec.out is None:
            return Outcome((f"{len(names)} file(s) were NOT kept: this server was started without --output-dir.",))
        notes = [f"{len(copied)} file(s) were saved in {run.plan.spec.out.absolute()}."] if copied else []
        if lost := set(names) - set(copied):
            notes.append(f"{len(lost)} file(s) were NOT saved: an executable or hidden file needs a person's yes.")
        return Outcome(tuple(notes)).then(bounded("\n".join(["### Saved files", *copied]) if copied else ""))
