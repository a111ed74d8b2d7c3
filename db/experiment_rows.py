"""Storing and reading experiments, and what they showed of incidents."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Table, select, update

from opwatch.db.bulk import insert_missing
from opwatch.db.database import Database
from opwatch.db.schema import attributions, experiments
from opwatch.db.values import read_record, text
from opwatch.model.attribution import Attribution
from opwatch.model.experiment import Experiment, Outline
from opwatch.model.plain import to_plain

_NEWEST_FIRST = experiments.c.started_at.desc()


def store_experiment(database: Database, experiment: Experiment, resume_key: str | None) -> None:
    values = {
        "started_at": experiment.started_at,
        "resume_key": resume_key,
        "outline": to_plain(experiment.outline),
        "record": to_plain(experiment),
    }
    _put(database, experiments, {"uid": experiment.id}, values)


def store_attributions(database: Database, incident: int, found: Sequence[Attribution]) -> None:
    _put(database, attributions, {"incident": incident}, {"records": to_plain(list(found))})


def read_outlines(database: Database, most: int) -> list[Outline]:
    query = select(experiments.c.outline).order_by(_NEWEST_FIRST).limit(most)
    with database.reading() as connection:
        return [read_record(Outline, plain) for plain in connection.scalars(query)]


def read_experiment(database: Database, id_prefix: str) -> Experiment | None:
    return _newest(database, experiments.c.uid.startswith(text(id_prefix), autoescape=True))


def read_unfinished(database: Database, resume_key: str) -> Experiment | None:
    return _newest(database, experiments.c.resume_key == resume_key)


def _newest(database: Database, condition: ColumnElement[bool]) -> Experiment | None:
    query = select(experiments.c.record).where(condition).order_by(_NEWEST_FIRST).limit(1)
    with database.reading() as connection:
        plain = connection.scalar(query)
    return None if plain is None else read_record(Experiment, plain)


def _put(database: Database, table: Table, key: dict[str, Any], values: dict[str, Any]) -> None:
    with database.writing() as connection:
        if not connection.execute(update(table).filter_by(**key).values(values)).rowcount:
            insert_missing(connection, table, [key | values])
