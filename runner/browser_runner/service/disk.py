"""The files that the service holds for runs: inputs until the sandbox has them, outputs until they are fetched."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from browser_runner.store.database import Store
from browser_runner.store.folders import locked, private_folder
from browser_runner.store.retention import outputs_root
from browser_runner.web.refusals import Refusal

OUTPUTS_KEPT = 86400.0
# An empty file or folder takes room too.
_LEAST_SIZE = 4096
# The Python API keeps its runs' files under the same root, and for longer. This tells ours from those.
_SERVED = "served"


def served_outputs(store: Store, run_id: str) -> Path:
    """The folder of a served run's output files. It exists only once the run has brought out a file."""
    return outputs_root(store) / run_id / _SERVED


class Disk:
    """Keeps the input and output files of served runs within a limit.

    At its limit it takes no more. It never makes room by deleting what another client has yet to fetch.
    """

    def __init__(self, store: Store, limit: int) -> None:
        self.input_bytes = 0
        self._store = store
        self._inputs = store.settings.home / "run-inputs"
        self._limit = limit
        self._output_bytes: dict[str, int] = {}

    @property
    def used(self) -> int:
        return self.input_bytes + sum(self._output_bytes.copy().values())

    def check_room(self) -> None:
        if self.used >= self._limit:
            raise Refusal(
                507,
                f"The service holds its limit of {self._limit >> 20:,} MiB of files. "
                "Delete the files of past runs, or ask the operator to raise --max-disk.",
            )

    @contextmanager
    def input_folder(self) -> Iterator[Path]:
        """The lock goes when this process does, which is how `sweep` knows what a crash has left."""
        private_folder(self._inputs.parent)
        folder = Path(tempfile.mkdtemp(dir=private_folder(self._inputs)))
        try:
            with locked(folder):
                yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def count_outputs(self, run_id: str) -> int:
        """Measure a run's files again, and return their size."""
        with suppress(FileNotFoundError):
            entries = served_outputs(self._store, run_id).rglob("*")
            self._output_bytes[run_id] = sum(max(entry.lstat().st_size, _LEAST_SIZE) for entry in entries)
        return self._output_bytes.get(run_id, 0)

    def delete_outputs(self, run_id: str) -> None:
        if (folder := served_outputs(self._store, run_id)).exists():
            shutil.rmtree(folder.parent, ignore_errors=True)
        self._output_bytes.pop(run_id, None)

    def sweep(self) -> None:
        for folder in self._inputs.glob("*"):
            # A folder that is new may be about to get its lock.
            with suppress(OSError), locked(folder, wait=False):
                if any(folder.iterdir()) or time.time() - folder.stat().st_mtime > 60:
                    shutil.rmtree(folder)
        found = outputs_root(self._store).glob(f"*/{_SERVED}")
        for run_id in {*self._output_bytes, *(folder.parent.name for folder in found)}:
            try:
                is_past = time.time() - served_outputs(self._store, run_id).stat().st_mtime > OUTPUTS_KEPT
            except FileNotFoundError:
                is_past = True
            if is_past:
                self.delete_outputs(run_id)
            elif run_id not in self._output_bytes:
                self.count_outputs(run_id)
