"""`delete` and `rename testbed`: undoing mistakes."""

from typing import Annotated

import typer

from opwatch.cli.decide import NoteOption, OneRun
from opwatch.cli.options import ConfigOption, DbOption, TestbedFilter, open_history
from opwatch.cli.output import say, show
from opwatch.model.errors import BadInput

rename = typer.Typer(no_args_is_help=True, help="Correct a name.")


def delete(
    run: OneRun,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    testbed: TestbedFilter = None,
    note: NoteOption = "",
    db: DbOption = None,
    config: ConfigOption = None,
) -> None:
    """Remove a run for good, after showing what goes. `exclude` is the way that can be undone.

    \b
    opwatch delete 3fa9c1d2
    opwatch delete latest --testbed gpu-a --yes
    """
    from opwatch.history.references import find_one_run
    from opwatch.model.units import counted
    from opwatch.reports.text.corrections import deletion_text

    with open_history(db, config, previews=False) as history:
        doomed = history.corrections.with_remeasurements(find_one_run(history.runs, run, testbed))
        show(deletion_text(history, doomed))
        if not (yes or _is_confirmed()):
            raise BadInput("Nothing was deleted. Answer y, or give --yes.")
        history.corrections.delete(doomed, note)
    say(f"Deleted {counted(len(doomed), 'run')} from {history.name}.")


def _is_confirmed() -> bool:
    try:
        return typer.confirm("Delete for good?", err=True)
    except typer.Abort:  # there is nobody to ask, as under cron
        say("")
        return False


@rename.command("testbed")
def rename_testbed(
    old: Annotated[str, typer.Argument(metavar="OLD", help="The name that it has.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The name that it should have.")],
    note: NoteOption = "",
    db: DbOption = None,
    config: ConfigOption = None,
) -> None:
    """Rename a testbed. If NEW exists, the two histories are joined, which cannot be undone.

    Incidents keep their numbers and decisions.

    \b
    opwatch rename testbed gpu-1 gpu-a
    """
    from opwatch.reports.text.corrections import renaming_lines

    with open_history(db, config, previews=False) as history:
        before = [i for i in history.incidents.ranked() if i.testbed.name in (old, new.strip())]
        done = history.corrections.rename(old, new, note)
        for line in renaming_lines(history, done, before):
            say(line)
