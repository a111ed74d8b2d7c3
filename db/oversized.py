"""Values that SQLite took before there were limits, made to fit PostgreSQL as they are copied."""

from collections.abc import Callable
from typing import Any

from sqlalchemy import Column, Connection, Integer, Table, func, select

from opwatch.db import schema
from opwatch.db.values import benchmark_key
from opwatch.model.limit_checks import abridged
from opwatch.model.limits import LARGEST_INT32, LONGEST_NAME

# The texts that are in an index, and the columns that must go on agreeing with them.
_NAMES = {
    "testbeds": ("name", "model"),
    "runs": ("uid", "source"),
    "benchmarks": ("source",),
    "incidents": ("source",),
    "metrics": ("name",),
    "measurements": ("metric",),
    "findings": ("metric",),
}

Mend = Callable[[Any], Any]


class Oversized:
    """What a database holds that PostgreSQL would refuse. Nearly always, that is nothing."""

    def __init__(self, connection: Connection) -> None:
        self.notes: list[str] = []
        self._mends: dict[str, dict[int, Mend]] = {}  # by table, and by the column's position
        for table in schema.metadata.sorted_tables:
            for column in table.columns:
                self._look_at(connection, table, column)
        # A benchmark's key is a hash of its source too.
        own = schema.benchmarks.c
        renamed = select(own.id, own.source, own.name).where(func.length(own.source) > LONGEST_NAME)
        rows = connection.execute(renamed)
        if keys := {key: benchmark_key(_name(source), name) for key, source, name in rows}:
            for table in schema.metadata.sorted_tables:
                for column in table.columns:
                    if column is own.id or column.references(own.id):
                        self._add(table, column, lambda key: keys.get(key, key))

    def mended(self, table: Table, rows: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
        if not (mends := self._mends.get(table.name)):
            return rows
        return [tuple(mends[at](c) if at in mends else c for at, c in enumerate(r)) for r in rows]

    def _look_at(self, connection: Connection, table: Table, column: Column[Any]) -> None:
        mend: Mend
        if column.name in _NAMES.get(table.name, ()):
            is_past, mend = func.length(column) > LONGEST_NAME, _name
            done = f"shortened to {LONGEST_NAME} characters"
        elif type(column.type) is Integer and column.nullable and not column.foreign_keys:
            is_past, mend = ~column.between(-LARGEST_INT32, LARGEST_INT32), _small
            done = "left unknown"
        else:
            return
        if connection.execute(select(column).where(is_past).limit(1)).first():
            self._add(table, column, mend)
            self.notes.append(f"Values of {column} that are too large for PostgreSQL were {done}.")

    def _add(self, table: Table, column: Column[Any], mend: Mend) -> None:
        self._mends.setdefault(table.name, {})[table.columns.keys().index(column.name)] = mend


def _name(text: str) -> str:
    return text and abridged(text, LONGEST_NAME)


def _small(number: int | None) -> int | None:
    return number if number is not None and abs(number) <= LARGEST_INT32 else None
