"""Files into and out of a run, each with its audit event."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from browser_runner.run.own_files import own_files
from browser_runner.run.plan import Plan
from browser_runner.run.report import Report
from browser_runner.sandbox.files import Copied, Outputs, Receiver, site_and_path
from browser_runner.sandbox.host_files import Input
from browser_runner.sandbox.sandbox import Sandbox
from browser_runner.store.database import Store
from browser_runner_proxy.gate.flow import Flow, Stage
from browser_runner_proxy.interfaces import Approval, ApprovalRequest, Approver, AuditLog, Event, Problem

_ANSWER_WAIT = 10.0
_TIME_TO_BEGIN = 0.5  # For Chromium to take an answer for a download.


class LateDownloads:
    """A watcher of the gate. Chromium tells of a download only once it is answered, which can be after the job ends."""

    def __init__(self) -> None:
        self._unanswered: set[Flow] = set()
        self._changed = asyncio.Event()

    def watch(self, flow: Flow) -> None:
        if flow.stage is Stage.ALLOWED and (flow.request.destination == "document" or _is_download_link(flow)):
            self._unanswered.add(flow)
        elif flow.stage in (Stage.ANSWERED, Stage.DONE) and flow in self._unanswered:
            self._unanswered.remove(flow)
            self._changed.set()

    async def wait(self, sandbox: Sandbox, report: Report) -> None:
        """Let the links that a job followed last be answered, and any download among them finish."""
        if not self._unanswered:
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(_ANSWER_WAIT):
                while self._unanswered:
                    self._changed.clear()
                    await self._changed.wait()
        for flow in self._unanswered:
            http, fix = flow.request.http, "Have the job wait for it, with expect_download() or expect_popup()."
            late = f"it had no answer {_ANSWER_WAIT:g} s after the job ended"
            problem = Problem("page_unanswered", late, fix, "ok", http.method, str(http.origin.site), http.path)
            if _is_download_link(flow):
                problem = replace(problem, kind="download_lost", outcome="incomplete")
            report.add(problem)
        await asyncio.sleep(_TIME_TO_BEGIN)
        await sandbox.finish_downloads()


def _is_download_link(flow: Flow) -> bool:
    """Chromium's request for `<a download>` has no Accept. Where there are Sec-Fetch headers, it is a navigation."""
    headers = flow.request.http.headers
    is_navigation = headers.get("sec-fetch-mode") in (None, "navigate") and flow.request.method == "GET"
    return is_navigation and headers.get("accept") is None and "Mozilla/" in (headers.get("user-agent") or "")


async def copy_in(sandbox: Sandbox, inputs: Sequence[Input], log: AuditLog) -> None:
    for file in await sandbox.put_files(inputs):
        log.write(_copied("file.in", file, None))


async def note_where_it_stood(sandbox: Sandbox, report: Report) -> None:
    """For a job that has timed out: save evidence in out/, and report the pages that were open."""
    for url in await sandbox.save_evidence(is_running=True):
        site, path = site_and_path(url)
        report.add(Problem("page_at_time_out", "a page was here when the time ran out", site=site, path=path))


async def copy_out(
    sandbox: Sandbox,
    plan: Plan,
    store: Store,
    person: Approver | None,
    log: AuditLog,
    report: Report,
    *,
    final: bool = True,
) -> Outputs:
    """Copy out/ to --out, and report each file that is lost, dropped, renamed or replaced.

    Unless `final`, a download that is under way is left for a later call.
    """
    out = plan.spec.out
    answers: dict[str, Approval | None] = {}

    async def admit(name: str, size: int, why: str) -> bool:
        if person is None:
            return False
        fields = (("file", name), ("size", f"{size:,} bytes"), ("to", str(out)))
        answer = await person.ask(
            ApprovalRequest("file", "", f"out/{name}", f"The job wants to bring out a file: {why}.", fields)
        )
        answers[name] = answer.approval
        return answer.outcome == "approved"

    receiver = Receiver(out, store.settings.file_space, admit, own_files(plan.spec, store))
    outputs = receiver.outputs
    try:
        await sandbox.get_files(receiver, final=final)
    except asyncio.CancelledError:
        if out:
            message = "the run ended while out/ was being copied, so files may be missing"
            outputs.problems.append(Problem("file_not_copied", message, outcome="incomplete"))
        raise
    finally:
        for problem in outputs.problems:
            report.add(problem)
        for file in outputs.copied:
            log.write(_copied("file.out", file, answers.get(file.sent_as or file.name)))
        for name, _ in outputs.skipped:
            log.write(Event("", "file.out", name, "denied", answers.get(name), reason="file_not_admitted"))
    return outputs


def _copied(action: str, file: Copied, approval: Approval | None) -> Event:
    return Event("", action, file.name, human_approval=approval, details={"size": file.size, "sha256": file.sha256})
