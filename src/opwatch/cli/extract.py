"""The `extract` command."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from opwatch.cli.output import say, write_file
from opwatch.model.errors import BadInput


def extract(
    trace: Annotated[
        Path, typer.Argument(metavar="TRACE", help="A PyTorch trace, with record_shapes=True.")
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Default: standard output."),
    ] = None,
    cover: Annotated[
        float, typer.Option("--cover", metavar="PCT", help="The share of op time to cover.")
    ] = 95,
) -> None:
    """Write a suite of the ATen ops that take most of a model's time.

    \b
    opwatch extract trace.json.gz -o ops.py
    opwatch collect --suite ops.py
    """
    if not 0 < cover <= 100:
        raise BadInput(f"--cover {cover:g}: give a percentage, above 0 and up to 100.")
    if output and output.resolve() == trace.resolve():
        raise BadInput(f"{output} is the trace. Name another file to write.")
    if find_spec("torch") is None:
        raise BadInput("extract needs PyTorch: install it, or opwatch's extra `torch`.")

    from opwatch.collector.extraction import choosing, source

    extraction = choosing.extract(trace, cover / 100)
    write_file(output, [source.suite_text(extraction, trace.name).encode()])
    for line in source.account(extraction):
        say(line)
    if extraction.covered < cover / 100 - 1e-9:
        is_full = len(extraction.cases) == choosing.MOST_CASES
        cause = "no suite gets more cases than that" if is_full else "no more can be rebuilt"
        say(f"That is short of {cover:g}%, since {cause}.")
    if output:
        say(f"Wrote {output}. Measure it with: opwatch collect --suite {output}")
