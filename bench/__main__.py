import argparse
import functools
import gc
import os
import sys
from pathlib import Path

os.environ["GRPC_VERBOSITY"] = "NONE"
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

from bench import contenders, report
from bench.measure import measure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench")
    parser.add_argument("--peer", metavar="PATH", help="a generic-device-plugin binary to measure too")
    parser.add_argument("--size", action="append", choices=[size.title for size in contenders.SIZES])
    parser.add_argument("--no-idle", action="store_true", help="leave out the 11 idle seconds")
    parser.add_argument("--plot", metavar="FILE", type=Path, help="write an SVG")
    options = parser.parse_args()
    programs = {"Hardpoint": contenders.hardpoint}
    if options.peer:
        programs["Go peer"] = functools.partial(contenders.peer, options.peer)
    gc.freeze()
    results: report.Results = {}
    for size in (size for size in contenders.SIZES if size.title in (options.size or [size.title])):
        for name, command in programs.items():
            print(f"{size.title}: {name}", file=sys.stderr)
            results.setdefault(size.title, {})[name] = measure(
                command, size, polls=name != "Hardpoint", idle=not options.no_idle
            )
    print("\n".join(report.markdown(results)))
    if options.plot:
        options.plot.write_text("\n".join(report.svg(results)) + "\n")


main()
