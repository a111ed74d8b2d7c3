"""The `doctor` command."""

from pathlib import Path
from typing import TYPE_CHECKING

import typer

from opwatch.cli.options import ConfigOption, DbOption
from opwatch.cli.output import show
from opwatch.model.errors import NoDatabase, OpwatchError

if TYPE_CHECKING:
    from opwatch.collector.doctor import Diagnosis


def doctor(db: DbOption = None, config: ConfigOption = None) -> None:
    """Say what was found, what is missing, and the command that fixes it.

    On a GPU it runs one kernel, and calls cuBLAS, cuFFT and cuDNN. A missing or faulty GPU is only
    reported. Bad settings exit 2, and a database that is down exits 3.
    """
    from opwatch.collector.doctor import Diagnosis, diagnose

    for check in diagnose():
        _show(check)
    try:
        _check_storage(db, config)
    except OpwatchError as error:
        _show(Diagnosis("storage", False, str(error), None))
        raise typer.Exit(error.exit_code) from error


def _check_storage(db: str | None, config: Path | None) -> None:
    from opwatch.collector.doctor import Diagnosis
    from opwatch.history.history import History, database_name
    from opwatch.model.units import counted
    from opwatch.nightly.spool import Spool
    from opwatch.settings import default_settings_file, load_settings

    settings = load_settings(config, db=db)
    used = settings.file or f"defaults; there is no {default_settings_file()}"
    _show(Diagnosis("settings", True, str(used), None))
    _show(Diagnosis("testbed", True, settings.testbed, None))
    try:
        with History(settings, create=False) as history:
            testbeds = counted(len(history.runs.testbeds()), "testbed")
            _show(Diagnosis("database", True, f"{history.name}, {testbeds}", None))
    except NoDatabase:  # this command is run before the first night, and that is no failure
        fix = "none, if the path is right: the first collection or import creates it"
        _show(Diagnosis("database", False, f"{database_name(settings)}, 0 testbeds", fix))
    spool = Spool(settings)
    if waiting := spool.files():
        fix = f"opwatch import {spool.folder}/*.jsonl, or let the next run store them"
        _show(
            Diagnosis("spool", False, f"{counted(len(waiting), 'run')} not yet stored whole", fix)
        )


def _show(check: "Diagnosis") -> None:
    from opwatch.reports.literal import one_line

    show(f"{'found' if check.found else 'MISSING':8} {check.name:14} {one_line(check.detail)}")
    if check.fix and not check.found:
        show(f"{'':23} Fix: {check.fix}")
