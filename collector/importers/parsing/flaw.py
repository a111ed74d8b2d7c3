"""How a reader refuses a file."""


class Flaw(Exception):
    """What is wrong with a file, and at which line or key. The caller adds the file's name."""

    def __init__(self, cause: str, place: str | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.place = place


class Unknown(Flaw):
    """The file is of no known format. In a folder, such a file is passed over and not refused."""


def quoted(value: object) -> str:
    """A value from a file, short enough for a message."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
