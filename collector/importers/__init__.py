"""Other tools' results and profiles, and our own files, as run records. No database is known."""

from opwatch.collector.importers.batch import Imported, Refused, read_all, read_file
from opwatch.collector.importers.folders import PassedOver
from opwatch.collector.importers.options import ImportOptions

__all__ = ["ImportOptions", "Imported", "PassedOver", "Refused", "read_all", "read_file"]
