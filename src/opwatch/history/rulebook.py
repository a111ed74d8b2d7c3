"""Which rules hold for a testbed: the database's, or the reader's own as a preview."""

from collections import defaultdict

from opwatch.db.database import Database
from opwatch.db.rules import read_applied_rules
from opwatch.db.testbeds import read_testbeds
from opwatch.model.rules import NO_RULES, AppliedRules, Rules
from opwatch.model.run import Testbed
from opwatch.model.stored import StoredTestbed

PREVIEW_NOTICE = (
    "Your settings have other rules than the database, so this is a preview under yours. "
    "Nothing is stored or sent. `opwatch rules apply` makes them everyone's."
)


class Rulebook:
    """`own` are the settings' rules. Only a reader that `previews` ever answers under them."""

    def __init__(self, database: Database, own: Rules, previews: bool) -> None:
        self._database = database
        self.own = own
        self._previews = previews and own != NO_RULES

    def is_preview(self, stored: StoredTestbed) -> bool:
        return self._previews and not (stored.rules and stored.rules.means_the_same(self.own))

    def in_force(self, stored: StoredTestbed) -> Rules:
        return self.own if stored.rules is None or self.is_preview(stored) else stored.rules

    def by_testbed(self) -> dict[Testbed, Rules]:
        """A testbed that is not among them, as when it was just renamed, has our own."""
        known = {stored.testbed: self.in_force(stored) for stored in read_testbeds(self._database)}
        return defaultdict(lambda: self.own, known)

    def of(self, testbed: Testbed) -> Rules:
        return self.by_testbed()[testbed]

    def for_experiment(self, testbed: Testbed) -> Rules:
        """A testbed that has no runs, as a pull request's runner, goes by the applied rules."""
        applied = self.applied() if self.own == NO_RULES else None
        return applied.rules if applied else self.of(testbed)

    def previews(self, name: str | None = None) -> bool:
        """Whether any answer about the testbeds of that name, or about all, is a preview."""
        every = read_testbeds(self._database) if self._previews else []
        return any(self.is_preview(s) for s in every if name in (None, s.testbed.name))

    def applied(self) -> AppliedRules | None:
        return read_applied_rules(self._database)
