"""The failures that a user is told about in one message, with no traceback."""


class OpwatchError(Exception):
    """A failure whose message names the cause and is safe to print: it holds no password."""

    exit_code = 3

    def __init__(self, cause: str, advice: str = "") -> None:
        """`advice` names commands or options. A page leaves it out, since it has controls."""
        super().__init__(f"{cause} {advice}" if advice else cause)
        self.cause = cause


class BadInput(OpwatchError):
    """Bad usage, settings or file. Nothing from that input was stored."""

    exit_code = 2


class NoDatabase(BadInput):
    """The SQLite file that was named does not exist, and the command would not start one."""


class Unavailable(OpwatchError):
    """The GPU or the database cannot be used, so no verdict can be trusted."""


class RunDeleted(OpwatchError):
    """Someone deleted the run that is being measured, so the rest of it has nowhere to go."""
