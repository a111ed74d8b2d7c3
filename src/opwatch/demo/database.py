"""Filling a database with the demo, and never one that holds real results."""

from opwatch.demo.nights import demo_records
from opwatch.demo.upgrade_trial import TRIAL_ID, upgrade_trial
from opwatch.history.history import History
from opwatch.model.errors import BadInput


def fill_with_demo(history: History) -> None:
    """The demo's ids are fixed, so a database that has it already gains nothing."""
    records = demo_records()
    own = {record.run.id for record in records}
    has_experiments = any(each.id != TRIAL_ID for each in history.experiments.latest())
    if has_experiments or any(stored.run.id not in own for stored in history.runs.matching()):
        raise BadInput(
            f"{history.name} holds other runs, and the demo would mix simulated ones "
            "with them. Name a new database, or leave --db out."
        )
    history.store(records)
    nights = (r.run for r in records if r.run.testbed.name == "gpu-a" and not r.run.remeasured)
    history.experiments.store(upgrade_trial(max(nights, key=lambda run: run.started_at)))
