"""The results of a check while it runs.

The steps and the observer may judge a rule any number of times. The first fault stays, and a skip never replaces
a result.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

from hardpoint.testing.conformance.report import Result
from hardpoint.testing.conformance.rules import RULES

_LONGEST_SEEN = 600


class Verdicts:
    """A rule is broken if it broke once, for any resource. It has passed only if it was tried."""

    def __init__(self, *, strict: bool, output: Callable[[], str]) -> None:
        self._strict = strict
        self._output = output
        self._results: dict[str, Result] = {}

    def is_broken(self, rule: str) -> bool:
        return rule in self._results and self._results[rule].status in ("failed", "warning")

    def judge(self, rule: str, fault: str | None, *, note: str = "", seconds: float | None = None) -> None:
        if self.is_broken(rule):
            return
        if not fault:
            self._results[rule] = Result(rule, "passed", note, seconds)
        else:
            serious = self._strict or RULES[rule].level == "MUST"
            self._results[rule] = Result(rule, "failed" if serious else "warning", fault[:_LONGEST_SEEN], seconds)

    def skip(self, rules: Iterable[str], why: str) -> None:
        for rule in rules:
            self._results.setdefault(rule, Result(rule, "skipped", why))

    def attach_output(self) -> None:
        """Called after each step, when what the plugin wrote about a fault has arrived."""
        for rule in filter(self.is_broken, self._results):
            if not self._results[rule].output:
                self._results[rule] = replace(self._results[rule], output=self._output())

    def __getitem__(self, rule: str) -> Result:
        return self._results[rule]
