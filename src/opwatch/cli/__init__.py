"""The `opwatch` command. Each command imports what it needs itself, to keep `--help` fast."""

import atexit
import gc
import signal
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

from opwatch.cli.app import app
from opwatch.cli.output import say
from opwatch.model.errors import OpwatchError, Unavailable


def main() -> None:
    # Imports and rows make many objects and few cycles; the default looks for them far too often.
    gc.set_threshold(50_000)
    atexit.register(_skip_last_collection)
    signal.signal(signal.SIGTERM, _stop)
    signal.signal(signal.SIGINT, _stop)
    try:
        app(prog_name="opwatch")
    except _Stopped as stopped:
        _exit(f"Stopped by {stopped}. What had finished is kept.", Unavailable.exit_code)
    except OpwatchError as error:
        _exit(f"Error: {error}", error.exit_code)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        _exit(f"Error: {where}{error.strerror or error}.", Unavailable.exit_code)
    except Exception:
        # Python's own exit code, 1, would read as a confirmed regression.
        traceback.print_exc()
        _exit("Error: opwatch has a fault; its traceback is above.", Unavailable.exit_code)


def _skip_last_collection() -> None:
    """It takes a quarter of a short command's time. Without it, Triton reports leaks at length."""
    if "triton" not in sys.modules:
        gc.freeze()


class _Stopped(BaseException):
    """Unwinds like an interrupt, which Typer would turn into an exit code of its own."""


def _stop(number: int, _: object) -> NoReturn:
    raise _Stopped(signal.Signals(number).name)


def _exit(message: str, code: int) -> NoReturn:
    with suppress(OSError):
        say(message)
    sys.exit(code)
