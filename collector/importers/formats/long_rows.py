"""The rows of a long table, each of which gives one value of one metric."""

from collections.abc import Mapping

from opwatch.collector.importers.parsing.cells import tidy, tidy_or_empty
from opwatch.collector.importers.parsing.flaw import Flaw, quoted
from opwatch.collector.importers.parsing.sheet import Sheet
from opwatch.model.metric import Metric, define_metric
from opwatch.model.result import refuse_negative


class LongRows:
    """Reads the columns `metric` and `value`, with `unit` and `better` if given."""

    def __init__(self, sheet: Sheet, columns: Mapping[str, int]) -> None:
        self._sheet = sheet
        self._value = columns["value"]
        self._describing = [columns.get(role) for role in ("metric", "unit", "better")]
        self.numbers = sheet.numbers([self._value])
        self._spellings: dict[tuple[str | None, ...], tuple[Metric, float]] = {}
        self._first_uses: dict[str, tuple[Metric, int]] = {}  # with its line, by the metric's name

    def metric(self, row: list[str]) -> tuple[Metric, float]:
        """The row's metric, and the factor that takes its value to the metric's unit."""
        cells = tuple([None if at is None else row[at] for at in self._describing])
        if not (found := self._spellings.get(cells)):
            found = self._spellings[cells] = self._define(*cells)
        return found

    def values(self, row: list[str]) -> dict[Metric, float]:
        """The row's one value, or nothing if its cell is empty."""
        metric, factor = self.metric(row)
        if (number := self.numbers.real(row[self._value])) is None:
            return {}
        try:
            refuse_negative(metric, number)
        except ValueError as error:
            raise Flaw(str(error)) from None
        return {metric: number * factor}

    def _define(
        self, name: str | None, unit: str | None, better: str | None
    ) -> tuple[Metric, float]:
        # An empty unit is that of a plain number. Even for a time, seconds would be a guess.
        unit = self._sheet.options.unit if unit is None else tidy_or_empty(unit)
        try:
            metric, factor = define_metric(tidy(name or ""), unit, tidy_or_empty(better or ""))
        except ValueError as error:
            raise Flaw(str(error)) from None
        first, line = self._first_uses.setdefault(metric.name, (metric, self._sheet.line))
        if metric.unit != first.unit:
            here, there = (quoted(each.unit) for each in (metric, first))
            change = f"changes its kind of unit: it is in {here} here, but in {there}"
        elif metric.better != first.better:
            change = f"changes its direction: {metric.better} is better here, but {first.better}"
        else:
            return metric, factor
        raise Flaw(
            f"the metric {metric} {change} on line {line}. "
            "If it is another metric, give it another name"
        )
