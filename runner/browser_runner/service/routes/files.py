"""What a run has left behind: its files and its audit log."""

import os
from collections.abc import Iterator
from itertools import batched
from pathlib import Path

from fastapi import APIRouter, Response
from starlette.responses import FileResponse, StreamingResponse

from browser_runner.audit.reading import read_lines
from browser_runner.client.connection import EVENTS, EXECUTABLE
from browser_runner.sandbox.host_files import why_unsafe
from browser_runner.service.auth import EitherService
from browser_runner.service.core import Service
from browser_runner.service.disk import served_outputs
from browser_runner.service.routes.runs import RunId
from browser_runner.web.refusals import Refusal

router = APIRouter(prefix="/v1/runs/{run_id}", tags=["runs"])


@router.get("/files")
def list_files(run_id: RunId, service: EitherService) -> list[str]:
    """The files that the run has brought out so far, and that are still here."""
    folder = served_outputs(service.store, run_id)
    whole = (path for path in folder.rglob("*") if path.is_file() and not path.match(".*.part"))
    return sorted(path.relative_to(folder).as_posix() for path in whole)


@router.get("/files/{name:path}", response_class=FileResponse)
def get_file(run_id: RunId, name: str, service: EitherService) -> Response:
    """One of the `files` in a run's result. It always comes as a download, never as a page."""
    path = _find_file(service, run_id, name)
    kind = EXECUTABLE if path.stat().st_mode & 0o100 else "application/octet-stream"
    return FileResponse(path, media_type=kind, filename=path.name)


@router.delete("/files/{name:path}", status_code=204)
def delete_file(run_id: RunId, name: str, service: EitherService) -> None:
    """Delete one of a run's files."""
    _find_file(service, run_id, name).unlink(missing_ok=True)


@router.delete("/files", status_code=204)
def delete_files(run_id: RunId, service: EitherService) -> None:
    """Delete a run's files, to make room for others."""
    service.disk.delete_outputs(run_id)


@router.get("/audit", response_class=Response, responses={200: {"content": {EVENTS: {}}}})
def get_audit_log(run_id: RunId, service: EitherService) -> Response:
    """The run's audit log so far, as `runner audit verify` reads it."""

    def pages() -> Iterator[str]:
        for lines in batched(read_lines(service.store, run_id), 500):
            yield "\n".join([*lines, ""])

    return StreamingResponse(pages(), media_type=EVENTS)


def _find_file(service: Service, run_id: str, name: str) -> Path:
    path = served_outputs(service.store, run_id) / name
    if why_unsafe(name) or not os.path.isfile(path):  # noqa: PTH113 - never raises
        raise Refusal(404, f"Run {run_id} has no such file here. It may have been deleted, or be on another replica.")
    return path
