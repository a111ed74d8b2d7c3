"""Which messages have been sent, so that many collectors send each one once."""

from datetime import UTC, datetime

from opwatch.db.database import Database
from opwatch.db.notifications import claim, sent_events, settle


class Ledger:
    def __init__(self, database: Database) -> None:
        self._database = database

    def sent(self, target: str | None = None) -> set[str]:
        """The events that this address has heard of, or that any has."""
        return sent_events(self._database, target)

    def claim(self, event: str, target: str) -> bool:
        """Whether the caller is the one to send this. It then calls `settle`."""
        return claim(self._database, event, target, datetime.now(UTC))

    def settle(self, event: str, target: str, delivered: bool, undoes: str | None) -> None:
        settle(self._database, event, target, delivered, undoes)
