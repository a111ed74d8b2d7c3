"""Undoing mistakes in what was stored: a testbed's name, or a run that should not be there."""

from collections.abc import Sequence
from dataclasses import replace

from opwatch.db.database import Database
from opwatch.db.decisions import read_deleted_ids, read_former_names
from opwatch.db.removal import delete_runs
from opwatch.db.renaming import Renamed, rename_testbeds
from opwatch.db.runs import read_runs_by_id
from opwatch.history.analyses import Analyses
from opwatch.history.decisions import new_decision
from opwatch.history.runs import Runs
from opwatch.model.errors import BadInput
from opwatch.model.incident import Action
from opwatch.model.limit_checks import check_text
from opwatch.model.limits import LONGEST_NAME
from opwatch.model.run import RunRecord, Testbed
from opwatch.model.stored import StoredRun

__all__ = ["Corrections", "Renamed"]


class Corrections:
    def __init__(self, database: Database, runs: Runs, analyses: Analyses) -> None:
        self._database = database
        self._runs, self._analyses = runs, analyses

    def delete(self, doomed: Sequence[StoredRun], note: str = "") -> None:
        """Remove runs of one testbed."""
        delete_runs(self._database, doomed, new_decision(Action.DELETE, None, note))
        self._analyses.after_write(doomed[0].run.testbed)

    def deleted_ids(self) -> set[str]:
        return read_deleted_ids(self._database)

    def rename(self, old: str, new: str, note: str = "") -> list[Renamed]:
        """Rename each device model that has had the old name."""
        new = new.strip()
        if not new:
            raise BadInput("The new name is empty. Is a shell variable unset?")
        check_text("The testbed's name", new, LONGEST_NAME)
        named = [stored.testbed for stored in self._runs.testbeds(old)]
        if new == old:
            raise BadInput(f"{old} has that name already.")
        decision = new_decision(Action.RENAME, None, note)
        done = rename_testbeds(self._database, named, new, decision)
        for each in done:
            self._analyses.after_write(each.new)
        return done

    def former_names(self) -> dict[Testbed, set[str]]:
        return read_former_names(self._database)

    def following_renames(self, records: Sequence[RunRecord]) -> Sequence[RunRecord]:
        """A run that comes again, under either name of its testbed, is the one that is stored."""
        if not (former := self.former_names()):
            return records
        ids = [uid for record in records for uid in (record.run.id, *record.former_ids)]
        known = read_runs_by_id(self._database, ids)

        def as_stored(record: RunRecord) -> RunRecord:
            run = record.run
            for stored in filter(None, map(known.get, (run.id, *record.former_ids))):
                home = stored.run.testbed
                names = {home.name, *former.get(home, ())}
                if run.testbed.name in names and run.testbed.model == home.model:
                    return replace(record, run=replace(run, id=stored.run.id, testbed=home))
            return record

        return [as_stored(record) for record in records]
