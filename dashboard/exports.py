"""`export results` over HTTP. A download button would hold the whole file in memory."""

from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from opwatch.history.history import History
from opwatch.history.references import RunChoice, choose_runs
from opwatch.history.runs import Origin
from opwatch.history.tables.results import result_columns, results_tables
from opwatch.model.errors import BadInput, OpwatchError
from opwatch.reports.formats import csv_chunks

_PATH = "/results.csv"
_FILTERS = ("run", "testbed", "source", "since", "until", "workload")


def results_url(**filters: str) -> str:
    return f"{_PATH}?{urlencode(filters)}" if filters else _PATH


def results_route(history: History) -> Route:
    def respond(request: Request) -> Response:
        asked = request.query_params
        try:
            runs = choose_runs(
                history.runs, RunChoice.parse(*(asked.get(name) for name in _FILTERS))
            )
        except OpwatchError as error:
            return PlainTextResponse(f"{error}\n", 400 if isinstance(error, BadInput) else 503)
        runs = [stored for stored in runs if asked.get("gpu") in (None, Origin.of(stored).gpu)]
        return StreamingResponse(
            csv_chunks(
                results_tables(history.measured, runs, asked.getlist("k")), result_columns(runs)
            ),
            media_type="text/csv",
            headers={"Content-Disposition": 'attachment; filename="results.csv"'},
        )

    return Route(_PATH, respond)
