"""The first step: registration and lists.

It starts the kubelet and the plugin, and waits until no further resource appears. Those that are served by then
become the bench's resources. If there is none, the later steps are skipped.
"""

from hardpoint.testing.conformance.bench import Bench
from hardpoint.testing.conformance.observer import LIST_RULES

_REGISTRATION_RULES = ("registers", "registration-valid", "endpoint-name", "serves-first", "options")
RULES = (*_REGISTRATION_RULES, "options-agree", "list-sent", "list-size", "stream-open", *LIST_RULES, "lists-on-change")
_QUIET = 1.0  # For further resources to appear, and for a stream to show that it stays.
_EXITS_THAT_MAKE_A_LOOP = 4


async def start(bench: Bench) -> None:
    observer, verdicts, exits = bench.observer, bench.verdicts, bench.subject.exits
    await bench.start_kubelet()
    bench.subject.start()

    def heard_from() -> bool:
        return bool(observer.attempts or observer.resources)

    began = bench.loop.time()
    await bench.until(lambda: heard_from() or len(exits) >= _EXITS_THAT_MAKE_A_LOOP)
    bench.start_time = bench.loop.time() - began
    if not heard_from():
        how = (
            f"it exited {len(exits)} times, last with status {exits[-1]}"
            if exits
            else f"it ran for {bench.timeout:g} s"
        )
        verdicts.judge("registers", f"no Register call arrived; {how}")
        return
    deadline = bench.loop.time() + bench.timeout + _QUIET
    known = None
    while known != len(observer.resources) and bench.loop.time() < deadline:
        await bench.until(lambda: _is_settled(bench), deadline - bench.loop.time())
        known = len(observer.resources)
        await bench.until(lambda: len(observer.resources) != known, _QUIET)
    _judge(bench)


def _is_settled(bench: Bench) -> bool:
    streams = [endpoint for endpoints in bench.observer.open_streams.values() for endpoint in endpoints]
    hopeless = any(map(bench.verdicts.is_broken, ("endpoint-name", "registration-valid")))
    return (hopeless or not bench.observer.pending) and all(endpoint.has_listed for endpoint in streams)


def _judge(bench: Bench) -> None:
    observer, verdicts = bench.observer, bench.verdicts
    if not any(map(verdicts.is_broken, _REGISTRATION_RULES)):
        for name in observer.pending - observer.resources.keys():
            verdicts.judge("serves-first", f"{name}: the kubelet's call back was not answered in {bench.timeout:g} s")
    for name in observer.resources:
        ended = next((event for event in observer.ends if event.resource == name), None)
        if name in bench.node.manager.accounts.devices:
            verdicts.judge("list-sent", None)
            verdicts.judge("stream-open", str(ended) if ended else None)
        elif ended or not verdicts.is_broken("list-size"):
            verdicts.judge("list-sent", str(ended or f"{name}: no list came within {bench.timeout:g} s"))
    bench.resources = [name for name in observer.resources if bench.node.is_serving(name)]
    verdicts.skip(LIST_RULES, "no device was listed")
