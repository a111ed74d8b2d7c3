"""`export results` over HTTP. A download button would hold the whole file in memory."""

from urllib.parse import urlencode

from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from opwatch.history.history import History
from opwatch.history.references import RunChoice, choose_runs, parse_when
from opwatch.history.runs import Origin
from opwatch.history.tables.results import result_columns, results_tables
from opwatch.model.errors import BadInput, OpwatchError
from opwatch.model.stored import StoredRun
from opwatch.reports.formats import csv_chunks

_NAME = "results.csv"
_FILTERS = ("run", "testbed", "gpu", "source", "workload", "since", "until")


def results_url(**filters: str) -> str:
    """It is relative, so that it holds under any sub-path."""
    return f"{_NAME}?{urlencode(filters)}"


def results_route(history: History) -> Route:
    def respond(request: Request) -> Response:
        try:
            runs = _chosen_runs(history, request.query_params)
        except OpwatchError as error:
            return PlainTextResponse(
                f"{error.cause}\n", 400 if isinstance(error, BadInput) else 503
            )
        tables = results_tables(history.measured, runs, request.query_params.getlist("k"))
        return StreamingResponse(
            csv_chunks(tables, result_columns(runs)),
            media_type="text/csv",
            headers={"Content-Disposition": f'attachment; filename="{_NAME}"'},
        )

    return Route(f"/{_NAME}", respond)


def _chosen_runs(history: History, asked: QueryParams) -> list[StoredRun]:
    """A filter that cannot be meant is refused: the file would look like an answer."""
    for name in asked:
        values = asked.getlist(name)
        if name not in (*_FILTERS, "k"):
            raise BadInput(f"There is no filter {name}. Choose from: {', '.join(_FILTERS)}, k.")
        if name != "k" and values[1:]:
            raise BadInput(f"{name} is given more than once.")
        # An empty workload means the runs that name none.
        if name != "workload" and not all(values):
            raise BadInput(f"{name} is empty.")
    origins = [Origin.of(stored) for stored in history.runs.latest()]
    for name in ("gpu", "source"):
        known = sorted({getattr(origin, name) for origin in origins})
        if name in asked and asked[name] not in known:
            raise BadInput(f"No {name} is named {asked[name]}. There is: {', '.join(known)}.")
    for glob in asked.getlist("k"):
        if not any(benchmark.matches([glob]) for benchmark in history.measured.benchmarks()):
            raise BadInput(f"No benchmark matches {glob}.")
    since, until = (parse_when(asked[n], n) if n in asked else None for n in ("since", "until"))
    run, testbed, source = (asked.get(name) for name in ("run", "testbed", "source"))
    runs = choose_runs(
        history.runs, RunChoice(run, testbed, source, since, until, asked.get("workload"))
    )
    return [stored for stored in runs if asked.get("gpu") in (None, Origin.of(stored).gpu)]
