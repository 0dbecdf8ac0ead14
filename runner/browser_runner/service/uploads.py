"""Reading a request to start a run: JSON, or a multipart form with that JSON and the input files."""

from contextlib import ExitStack
from pathlib import Path
from typing import IO

from pydantic import ValidationError
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.requests import Request

from browser_runner.client.connection import EXECUTABLE, unquote_name
from browser_runner.errors import InputError, RunnerError
from browser_runner.sandbox.host_files import MAX_BYTES, MAX_FILES, Input, why_unsafe
from browser_runner.service.commands import RunCommand
from browser_runner.service.disk import Disk
from browser_runner.service.models import RunRequest
from browser_runner.terminal import one_line
from browser_runner.web.guard import BODY_LIMIT
from browser_runner.web.refusals import Refusal, invalid

MAX_JSON = 16 * 1024 * 1024
_FORM = (
    "A form has one part `run`, with the JSON, and a part `in`, with a filename, for each input file. "
    "A part `module` is a file that goes beside the job."
)


async def read_command(request: Request, disk: Disk, place: ExitStack) -> RunCommand:
    """The files last as long as `place`."""
    kind, options = parse_options_header(request.headers.get("content-type"))
    if kind != b"multipart/form-data":
        request.scope[BODY_LIMIT] = MAX_JSON
        # Not `request.body()`, which would hold the bytes for as long as the run is followed.
        return RunCommand(request=_parse(b"".join([chunk async for chunk in request.stream()])))
    request.scope[BODY_LIMIT] = MAX_BYTES + 2 * MAX_JSON
    form = _Form(disk, place)
    try:
        parser = form.parser(options.get(b"boundary", b""))
        async for chunk in request.stream():
            parser.write(chunk)
    except FormParserError:
        raise InputError(f"The request is not a valid multipart form. {_FORM}") from None
    except OSError as error:
        raise RunnerError(f"The service could not keep an input file: {error.strerror}.") from None
    if not form.is_whole or form.json is None:
        raise InputError(f"The form is not complete. {_FORM}")
    folders = {str(folder) for name in form.files for folder in Path(name).parents}
    if both := folders & form.files.keys():
        raise InputError(f"{min(both)} would be both a file and a folder. Rename one.")
    return RunCommand(request=_parse(form.json), inputs=tuple(form.files.values()))


def _parse(data: bytes | bytearray) -> RunRequest:
    try:
        return RunRequest.model_validate_json(data.removeprefix(b"\xef\xbb\xbf") or b"{}")
    except ValidationError as error:
        raise invalid(error.errors()) from None


class _Form:
    """Files are kept under numbers. The names that a client gives are used only inside its sandbox."""

    def __init__(self, disk: Disk, place: ExitStack) -> None:
        self.json: bytearray | None = None
        # By their paths from the job's folder.
        self.files: dict[str, Input] = {}
        self.is_whole = False
        self._disk = disk
        self._folder = place.enter_context(disk.input_folder())
        self._file: IO[bytes] | None = None
        self._size = 0
        self._head = bytearray()
        place.callback(self._release)

    def parser(self, boundary: bytes) -> MultipartParser:
        return MultipartParser(
            boundary,
            {
                "on_header_field": lambda data, start, end: self._add_to_head(data[start:end].lower()),
                "on_header_value": lambda data, start, end: self._add_to_head(data[start:end], is_value=True),
                "on_header_end": lambda: self._add_to_head(b"\n"),
                "on_headers_finished": self._begin_part,
                "on_part_data": lambda data, start, end: self._write(data[start:end]),
                "on_part_end": self._end_part,
                "on_end": lambda: setattr(self, "is_whole", True),
            },
        )

    def _add_to_head(self, data: bytes, *, is_value: bool = False) -> None:
        if is_value and b":" not in self._head.rpartition(b"\n")[2]:
            self._head += b":"
        self._head += data
        if len(self._head) > 16 * 1024:
            raise InputError(f"A part of the form has too long a head. {_FORM}")

    def _begin_part(self) -> None:
        headers = dict(line.partition(b":")[::2] for line in bytes(self._head).split(b"\n"))
        self._head.clear()
        options = parse_options_header(headers.get(b"content-disposition"))[1]
        if options.get(b"name") == b"run" and self.json is None:
            self.json = bytearray()
        elif options.get(b"name") in (b"in", b"module") and b"filename" in options:
            name = unquote_name(options[b"filename"].decode(errors="surrogateescape"))
            is_module = options[b"name"] == b"module"
            self._begin_file(
                name, is_module=is_module, is_executable=headers.get(b"content-type") == EXECUTABLE.encode()
            )
        else:
            raise InputError(_FORM)

    def _begin_file(self, name: str, *, is_module: bool, is_executable: bool) -> None:
        in_job = name if is_module else f"in/{name}"
        if why := "it is given twice" if in_job in self.files else why_unsafe(name):
            raise InputError(f"{one_line(in_job[:200])}: {why}. Rename it.")
        if len(self.files) >= MAX_FILES:
            raise Refusal(413, f"A run takes {MAX_FILES:,} input files. Name only what the job needs.")
        path = self._folder / str(len(self.files))
        self.files[in_job] = Input(path, name, is_module)
        path.touch(0o700 if is_executable else 0o600)
        self._file = path.open("wb")

    def _write(self, data: bytes) -> None:
        if self._file:
            self._size += len(data)
            self._disk.input_bytes += len(data)
            self._disk.check_room()
            self._file.write(data)
        elif self.json is not None:
            self.json += data
            if len(self.json) > MAX_JSON:
                raise Refusal(413, f"The part `run` may have {MAX_JSON >> 20} MiB. Pass data as input files.")

    def _end_part(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()

    def _release(self) -> None:
        self._disk.input_bytes -= self._size
        self._end_part()
