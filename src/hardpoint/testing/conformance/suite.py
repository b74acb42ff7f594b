"""The order of a check.

Startup always runs, and each later step only if one of its rules is selected. Every rule ends with a result, if
only "skipped". However the check ends, the plugin is killed and its folders are removed.
"""

import math
import shutil
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hardpoint.documents.element import suggestion
from hardpoint.sdk.errors import UsageError
from hardpoint.tasks import TaskGroup
from hardpoint.testing.conformance import calls, recovery, startup
from hardpoint.testing.conformance.bench import Bench
from hardpoint.testing.conformance.report import Report, Result
from hardpoint.testing.conformance.rules import RULES
from hardpoint.testing.conformance.sandbox import sandbox

DEFAULT_TIMEOUT = 10.0


class _Step(NamedTuple):
    """A step concludes its `rules`. It also runs for those in `also_for`, to which it only adds evidence."""

    play: Callable[[Bench], Awaitable[None]]
    rules: Sequence[str]
    also_for: Sequence[str] = ()
    needs_it_running: bool = True


_STEPS = (
    _Step(calls.try_calls, calls.RULES),
    _Step(recovery.restart_kubelet, ["kubelet-restart", "kubelet-restart-fast"], ["fresh-socket"]),
    _Step(recovery.end_streams, ["lost-stream"]),
    _Step(recovery.delete_sockets, ["one-stream"]),
    _Step(recovery.kill_and_start, ["stale-socket", "ids-stable"], ["fresh-socket"]),
    _Step(recovery.terminate, ["sigterm", "removes-socket"], ["spares-others"]),
    _Step(recovery.start_before_kubelet, ["late-kubelet"], needs_it_running=False),
)


@dataclass(frozen=True)
class Check:
    """A plugin's command and the options of its check. Bad options are refused here, before anything runs."""

    command: Sequence[str]
    plugin_dir: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    strict: bool = False
    only: Collection[str] = ()
    skip: Collection[str] = ()
    timeout: float = DEFAULT_TIMEOUT

    def __post_init__(self) -> None:
        for name in (*self.only, *self.skip):
            if name not in RULES:
                raise UsageError(f"there is no rule {name!r}; {suggestion(name, RULES)}")
        if not any(map(self.selects, RULES)):
            raise UsageError("every rule is left out")
        if not (self.timeout > 0 and math.isfinite(self.timeout)):
            raise UsageError(f"the timeout must be a number of seconds above 0, not {self.timeout}")
        if not self.command:
            raise UsageError("give the plugin's command, as in: hardpoint check -- ./my-plugin --its-flags")
        if shutil.which(self.command[0], path=self.env.get("PATH")) is None:
            raise UsageError(f"cannot run {self.command[0]}: there is no such program, or it is not executable")

    def selects(self, rule: str) -> bool:
        return rule not in self.skip and (not self.only or rule in self.only)

    async def run(self, progress: Callable[[Result], None] = lambda _: None) -> Report:
        with sandbox(self.plugin_dir) as box:
            async with TaskGroup() as tasks:
                bench = Bench(tasks, box, self.command, self.env, self.timeout, self.strict)
                try:
                    await self._play(bench, progress)
                finally:
                    await bench.subject.kill()
                    await bench.stop_kubelet()
        results = tuple(self._result(bench, rule) for rule in RULES)
        return Report(results, tuple(bench.observer.resources), len(bench.subject.exits))

    async def _play(self, bench: Bench, progress: Callable[[Result], None]) -> None:
        shown: dict[str, str] = {}

        def conclude(rules: Iterable[str]) -> None:
            bench.verdicts.skip(rules, "the plugin was not being served")
            bench.verdicts.attach_output()
            for result in (self._result(bench, rule) for rule in dict.fromkeys([*shown, *rules])):
                if shown.get(result.rule) != result.status and (
                    self.selects(result.rule) or result.status != "skipped"
                ):
                    shown[result.rule] = result.status
                    progress(result)

        await startup.start(bench)
        conclude(startup.RULES)
        alive = bool(bench.resources)
        for step in _STEPS:
            if alive and any(map(self.selects, (*step.rules, *step.also_for))):
                alive = not step.needs_it_running or await bench.revive()
                if alive:
                    await step.play(bench)
            conclude(step.rules)
            if alive and bench.called and not bench.missing() and await bench.revive():
                await calls.try_calls(bench)  # For resources that registered late.
        recovery.judge_socket_names(bench)
        bench.inspect_folder()
        conclude(RULES)

    def _result(self, bench: Bench, rule: str) -> Result:
        # What keeps every other rule from being tried is reported even if it was not asked for.
        blocks_all = not bench.resources and bench.verdicts.is_broken(rule) and rule not in self.skip
        return bench.verdicts[rule] if self.selects(rule) or blocks_all else Result(rule, "skipped", "not selected")
