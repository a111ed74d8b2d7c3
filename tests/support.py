"""What tests share besides fixtures."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def require(found, what):
    """Return `found`. Without it, skip on a user's machine and fail under `.ci/run`."""
    if found:
        return found
    if os.environ.get("OPWATCH_REQUIRE_ALL"):
        pytest.fail(f"{what} is missing, and this run may skip nothing")
    pytest.skip(f"needs {what}")
