"""What a check found: a result for every rule, and the text that explains the broken ones.

`Report` and `Result` reach users' tests, so their fields are public. A report in which every rule was skipped is
not `ok`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from hardpoint.log import printable
from hardpoint.testing.conformance.rules import RULES, Level

Status = Literal["passed", "failed", "warning", "skipped"]
LABELS: dict[Status, str] = {"passed": "PASS", "failed": "FAIL", "warning": "WARN", "skipped": "SKIP"}


@dataclass(frozen=True)
class Result:
    """One rule's outcome. `seen` says what happened, or why it was skipped; `seconds` is a recovery time."""

    rule: str
    status: Status
    seen: str = ""
    seconds: float | None = None
    output: str = ""
    """The plugin's last output, if the rule is broken."""

    @property
    def level(self) -> Level:
        return RULES[self.rule].level

    @property
    def consequence(self) -> str:
        return RULES[self.rule].consequence

    @property
    def remedy(self) -> str:
        return RULES[self.rule].remedy


@dataclass(frozen=True)
class Report:
    """`report["rule-name"]` is that rule's result, and `str(report)` explains all that is broken."""

    results: tuple[Result, ...]
    resources: tuple[str, ...]
    restarts: int
    """How often the plugin exited by itself and was started again."""

    @property
    def ok(self) -> bool:
        statuses = {result.status for result in self.results}
        return "failed" not in statuses and statuses != {"skipped"}

    def __getitem__(self, rule: str) -> Result:
        return {result.rule: result for result in self.results}[rule]

    def __str__(self) -> str:
        return "\n".join(map(printable, [*self._explanations(), self._summary()]))

    def _explanations(self) -> Iterator[str]:
        shown = set()
        for result in (result for result in self.results if result.status in ("failed", "warning")):
            yield f"{LABELS[result.status]} {result.rule} ({result.level}): {RULES[result.rule].demand}"
            yield f"  Seen:         {result.seen}"
            yield f"  On a cluster: {result.consequence}"
            yield f"  To mend it:   {result.remedy}"
            if result.output in shown or not result.output:
                yield f"  Last output:  {'as above' if result.output else 'none'}"
            else:
                yield "  Last output:"
                yield from (f"    | {line}" for line in result.output.split("\n"))
            shown.add(result.output)
            yield ""

    def _summary(self) -> str:
        counts = ", ".join(f"{sum(r.status == status for r in self.results)} {status}" for status in LABELS)
        summary = f"Rules: {counts.replace('warning', 'warned')}."
        if self.restarts:
            summary += f" The plugin exited {self.restarts} time(s), and was restarted as a DaemonSet would."
        return summary
