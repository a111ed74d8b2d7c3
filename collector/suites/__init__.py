"""The built-in suites that `--suite` takes by name. The default one is in `ops`."""

NAMED_SUITES = {"torch": "pytorch", "collectives": "collectives"}
"""Each name's package here."""
