"""Which column of a table means what: by its name, or by `--column ROLE=HEADER`."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from opwatch.collector.importers.options import ImportOptions
from opwatch.collector.importers.parsing.flaw import Flaw
from opwatch.collector.importers.parsing.header import Header, header_key, split_unit
from opwatch.model.errors import BadInput
from opwatch.model.metric import CALL_TIMES, WALL, Metric
from opwatch.model.spelling import VERSIONS

RUN_ROLES = ("started_at", "testbed", "gpu")  # rows that agree on these make a run
DETAIL_ROLES = ("commit", "branch", *VERSIONS)
LONG_ROLES = ("metric", "value", "unit", "better")  # a long table has these in place of times
_COMMON_ROLES = ("benchmark", *RUN_ROLES, *DETAIL_ROLES)
_SINGLE_ROLES = (*_COMMON_ROLES, "workload", *LONG_ROLES)
_METRICS = {metric.name: metric for metric in CALL_TIMES}


@dataclass(frozen=True, slots=True)
class TimeColumn:
    column: int
    metric: Metric
    unit: str


@dataclass(frozen=True, slots=True)
class Roles:
    single: dict[str, int]
    params: dict[str, int]  # by the axis's name
    variants: dict[str, list[TimeColumn]]  # one, with no name, unless a time role repeats
    long: dict[str, int]  # the columns of `LONG_ROLES`; none in a wide table

    @property
    def time_columns(self) -> list[int]:
        return [time.column for times in self.variants.values() for time in times]


def parse_columns(given: Sequence[str]) -> list[tuple[str, str]]:
    """`--column` options as role and header."""
    columns: list[tuple[str, str]] = []
    for text in given:
        name, _, header = text.partition("=")
        role = header_key(name)
        if not header_key(header):
            raise BadInput(f"--column {text}: write it as ROLE=HEADER.")
        if role not in (*_SINGLE_ROLES, "param") and not _metric(role):
            roles = ", ".join((*_SINGLE_ROLES, "param", *_METRICS))
            raise BadInput(f"--column {text}: there is no role {name}. Choose from: {roles}.")
        if role in _SINGLE_ROLES and any(role == earlier for earlier, _ in columns):
            raise BadInput(f"--column {role} is given twice. Only param and the times may repeat.")
        columns.append((role, header.strip()))
    used = {role for role, _ in columns}
    if used.intersection(LONG_ROLES) and any(map(_metric, used)):
        raise BadInput("--column maps either columns of times, or a metric and a value: not both.")
    return list(dict.fromkeys(columns))


def is_header(header: Header, options: ImportOptions) -> bool:
    mapped = [header_key(name) for _, name in options.columns]
    roles = [role for role, _ in options.columns]
    return (
        header.has(*mapped)
        and ("benchmark" in roles or header.has("benchmark"))
        and (any(map(_metric, roles)) or bool(_named_times(header)) or is_long(header, options))
    )


def is_long(header: Header, options: ImportOptions) -> bool:
    """Whether each row gives one metric's value. A column of times comes first, unless mapped."""
    roles = {role for role, _ in options.columns}
    if roles.intersection(LONG_ROLES):
        return True
    # Where nothing gives it a unit, a column named `host` or `device` holds names.
    has_times = any(map(_metric, roles)) or any(
        options.unit or split_unit(key)[1] for key, _ in _named_times(header)
    )
    return header.has("metric", "value") and not has_times


def find_roles(header: Header, options: ImportOptions) -> Roles:
    """Raises a flaw that says what to map, if the header lacks something."""
    mapped = [(role, _column(header, name)) for role, name in options.columns]
    single = _columns_of(_COMMON_ROLES, header, mapped)
    # A wide table's column of that name was never read, and its history must go on.
    if is_long(header, options) or "workload" in dict(mapped):
        single |= _columns_of(["workload"], header, mapped)
    if "benchmark" not in single:
        raise _lacking(header, "no column is named benchmark. Give --column benchmark=HEADER")
    params = {header.keys[column]: column for role, column in mapped if role == "param"}
    if is_long(header, options):
        long = _columns_of(LONG_ROLES, header, mapped)
        for role in ("metric", "value", *([] if options.unit else ["unit"])):
            if role not in long:
                raise _lacking(header, f"no column is named {role}. Give --column {role}=HEADER")
        return Roles(single, params, {"": []}, long)
    times = [(role, column) for role, column in mapped if _metric(role)] or _named_times(header)
    if not times:
        raise _lacking(
            header,
            "no column is a time such as device_us. Give --column device=HEADER (or host, wall), "
            "or for a row for each metric, --column metric=HEADER and --column value=HEADER",
        )
    return Roles(single, params, _variants(header, times, options.unit), {})


def _columns_of(
    roles: Sequence[str], header: Header, mapped: Sequence[tuple[str, int]]
) -> dict[str, int]:
    """Each role's mapped column, or else the one of its name, unless another role took that."""
    columns = {role: column for role, column in mapped if role in roles}
    taken = {column for _, column in mapped}
    for role in roles:
        if role not in columns and (found := header.find(role)) is not None and found not in taken:
            columns[role] = found
    return columns


def _metric(key: str) -> Metric | None:
    return _METRICS.get(split_unit(key)[0].removesuffix("_time"))


def _named_times(header: Header) -> list[tuple[str, int]]:
    times = [(key, column) for column, key in enumerate(header.keys) if _metric(key)]
    # Beside a column that is surely a time, a bare `host` or `device` holds names.
    return [(key, column) for key, column in times if key not in _METRICS] or times


def _column(header: Header, name: str) -> int:
    if header.names.count(name) == 1:
        return header.names.index(name)
    if (column := header.find(header_key(name))) is None:
        near = get_close_matches(name, header.names, n=1)
        raise _lacking(
            header, f"there is no column {name}" + "".join(f" (is it {n}?)" for n in near)
        )
    return column


def _variants(
    header: Header, times: list[tuple[str, int]], given_unit: str | None
) -> dict[str, list[TimeColumn]]:
    found = []
    for role, column in times:
        unit = split_unit(header.keys[column])[1] or split_unit(role)[1] or given_unit
        if unit is None:
            cause = f"the column {header.names[column]} names no unit. Give --unit ns, us, ms or s"
            raise Flaw(cause, f"line {header.line}")
        found.append(TimeColumn(column, _metric(role) or WALL, unit))
    if len({time.metric for time in found}) == len(found):
        return {"": found}
    # Without its unit, so that a table which moves from ms to us keeps its history.
    variants = {split_unit(header.keys[time.column])[0]: [time] for time in found}
    if len(variants) < len(found):
        raise _lacking(header, "two time columns have one name. Choose with --column device=HEADER")
    return variants


def _lacking(header: Header, cause: str) -> Flaw:
    names = ", ".join(filter(None, header.names))
    shown = names if len(names) <= 600 else f"{names[:600]}..."
    return Flaw(f"{cause}. The columns are: {shown}", f"line {header.line}")
