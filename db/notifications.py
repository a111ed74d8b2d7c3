"""The ledger by which many collectors send each message once."""

from datetime import datetime, timedelta

from sqlalchemy import delete, select, update

from opwatch.db.bulk import insert_missing
from opwatch.db.database import Database
from opwatch.db.schema import notifications

# A sender that has been silent for this long was killed, and another may take over.
_CLAIM_LASTS = timedelta(minutes=10)


def sent_events(database: Database, target: str | None) -> set[str]:
    query = select(notifications.c.event).filter_by(sent=True)
    if target is not None:
        query = query.filter_by(target=target)
    with database.reading() as connection:
        return set(connection.scalars(query))


def claim(database: Database, event: str, target: str, now: datetime) -> bool:
    """Whether the caller is the one to send this. It then calls `settle`."""
    claimed_at = notifications.c.claimed_at
    # On either side of now, in case the clock has gone back.
    held = claimed_at.between(now - _CLAIM_LASTS, now + _CLAIM_LASTS)
    unsent = {"event": event, "target": target, "sent": False}
    with database.writing() as connection:
        insert_missing(connection, notifications, [unsent])
        take = update(notifications).filter_by(**unsent).where(claimed_at.is_(None) | ~held)
        return connection.execute(take.values(claimed_at=now)).rowcount == 1


def settle(
    database: Database, event: str, target: str, delivered: bool, undoes: str | None
) -> None:
    """A message that was not delivered is free to be claimed again, as is one that it undid."""
    outcome = update(notifications).values(sent=True) if delivered else delete(notifications)
    with database.writing() as connection:
        connection.execute(outcome.filter_by(event=event, target=target))
        if delivered and undoes:
            connection.execute(delete(notifications).filter_by(event=undoes, target=target))
