"""Run files that wait for the database.

Every collection is written here as well as to the database, and its file is removed once the
database has all of it. So an outage or a kill at any moment loses no finished result.
"""

import fcntl
from collections.abc import Iterator
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

from opwatch.collector.run_file import RunFileWriter, read_run_file
from opwatch.history.history import History, database_name
from opwatch.model.errors import BadInput
from opwatch.model.run import Run
from opwatch.model.units import counted
from opwatch.settings import Settings, data_folder


class Spool:
    def __init__(self, settings: Settings) -> None:
        # A folder for each database, so that a run never lands in another than it was meant for.
        name = database_name(settings)
        key = blake2b(name.encode(errors="replace"), digest_size=6).hexdigest()
        self.folder = data_folder() / "spool" / key
        self.outage_ledger = self.folder / "outage.db"

    def begin(self, run: Run) -> RunFileWriter:
        """A run's file, locked for as long as this process has it open."""
        self.folder.mkdir(parents=True, exist_ok=True)
        writer = RunFileWriter(self.folder / f"{run.id}.jsonl")
        fcntl.flock(writer.file, fcntl.LOCK_EX)
        return writer

    def files(self) -> list[Path]:
        return sorted(self.folder.glob("*.jsonl"))

    def drain(self, history: History) -> Iterator[str]:
        """Store what earlier collections left, and yield a line on each that added anything."""
        with suppress(OSError):
            self.outage_ledger.unlink()  # the outage is over, and the next is news again
        for path in self.files():
            try:
                yield from _store(path, history)
            except (BlockingIOError, FileNotFoundError):
                continue  # its collector is still running, or another has just stored it


def _store(path: Path, history: History) -> Iterator[str]:
    with path.open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not path.stat().st_size:
            return  # just made, and about to be locked
        try:
            # A run that was stopped, and then deleted, must not come back from here.
            deleted = history.corrections.deleted_ids()
            wanted = [r for r in read_run_file(file, str(path)) if r.run.id not in deleted]
            # It was measured here, so its date is by the very clock that would be held against it.
            additions = history.store(wanted, any_date=True)
        except BadInput as error:
            yield f"{error} It is set aside as {path.rename(path.with_suffix('.bad'))}."
            return
        path.unlink()
    for added in additions:
        if added.new_results:
            results = counted(added.new_results, "result")
            yield f"Stored {results} of run {added.run.id} from the spool."
