"""The run file of `opwatch collect --output`."""

from opwatch.collector.importers.parsing.document import Reading
from opwatch.collector.importers.parsing.input_file import MAX_HELD_BYTES
from opwatch.collector.run_file import is_run_file, read_run_file
from opwatch.model.run import RunRecord

recognises = is_run_file


def read(reading: Reading) -> list[RunRecord]:
    return read_run_file(reading.file.binary(MAX_HELD_BYTES), str(reading.path))
