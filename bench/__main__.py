"""The command line: which programs, sizes and figures to measure. Tables go to stdout, and progress to stderr."""

import argparse
import gc
import os
import resource
import sys
from pathlib import Path

os.environ["GRPC_VERBOSITY"] = "NONE"
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

from bench import report
from bench.contenders import CHECKOUT, Hardpoint, Peer, Program
from bench.limits import LIMITS, peak
from bench.measure import FIGURES, Plan, measure
from bench.sizes import SIZES


def _options() -> argparse.Namespace:
    sizes = [*(size.name for size in SIZES), *(limit.name for limit in LIMITS)]
    figures = [*FIGURES, "peak"]
    parser = argparse.ArgumentParser(prog="python -m bench")
    add = parser.add_argument
    add("--peer", metavar="PATH", help="a generic-device-plugin binary to measure too")
    add("--baseline", metavar="DIR", type=Path, help="measure the Hardpoint in DIR/src too")
    add("--size", nargs="+", action="extend", choices=sizes, metavar="NAME", help="only these of: %(choices)s")
    add("--figure", nargs="+", action="extend", choices=figures, metavar="NAME", help="only these of: %(choices)s")
    add("--no-idle", action="store_true", help="leave out the idle seconds")
    add("--samples", metavar="N", type=int, help="how many starts, restarts and plugs (default: 7, 9 and 5)")
    add("--timeout", metavar="SECONDS", type=float, default=60, help="the longest wait for one step (default: 60)")
    add("--plot", metavar="FILE", type=Path, help="write an SVG")
    options = parser.parse_args()
    # Without this check, Python would fall back on the installed Hardpoint.
    if options.baseline and not (options.baseline / "src/hardpoint/__main__.py").is_file():
        parser.error(f"{options.baseline}/src holds no Hardpoint")
    if options.samples is not None and options.samples < 1:
        parser.error("--samples must be 1 or more")
    picked = set(options.figure or figures)
    if options.no_idle:
        picked.discard("idle")
    names = options.size or sizes
    options.sizes = [size for size in SIZES if size.name in names and picked - {"peak"}]
    options.limits = [limit for limit in LIMITS if limit.name in names and "peak" in picked]
    options.plan = Plan(picked, options.samples, options.timeout)
    if not options.sizes and not options.limits:
        parser.error(f"nothing to measure: peak is the one figure of {', '.join(limit.name for limit in LIMITS)}")
    return options


def main() -> None:
    options = _options()
    versions = [Hardpoint("Hardpoint", CHECKOUT)]
    if options.baseline:
        versions.append(Hardpoint("Baseline", options.baseline.resolve()))
    for version in versions:
        version.compile()
    programs: list[Program] = [*versions]
    if options.peer:
        programs.insert(1, Peer("Go peer", options.peer))
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # The kubelet has a connection for each resource.
    gc.freeze()

    results = {size.title: measure(programs, size, options.plan) for size in options.sizes}
    peaks: report.Peaks = {}
    for limit in options.limits:
        for version in versions:
            print(f"{limit.title}: peak, {version.name}", file=sys.stderr)
            peaks.setdefault(limit.title, {})[version.name] = peak(version, limit, options.timeout)

    names = [program.name for program in programs]
    tables = [report.size_table(results, names), report.growth_table(results, names), report.peak_table(peaks)]
    print("\n\n".join(filter(None, map("\n".join, tables))))
    if options.plot:
        options.plot.write_text("\n".join(report.svg(results, names)) + "\n")


main()
