"""`hardpoint check`: the flags and output of the conformance check.

Each rule is shown as it is concluded, and the report follows. With `--json`, stdout has only the report. The status
is 0 if the report is ok, 1 if not, and 130 after a signal.
"""

import argparse
import os
import signal
import sys
from pathlib import Path

from hardpoint.cli import output
from hardpoint.daemon.flags import add_json, start_logging
from hardpoint.daemon.process import STOP_SIGNALS, run_until_signalled
from hardpoint.log import printable
from hardpoint.sdk.errors import UsageError
from hardpoint.testing.conformance.junit import as_junit
from hardpoint.testing.conformance.report import LABELS, Report, Result
from hardpoint.testing.conformance.suite import DEFAULT_TIMEOUT, Check

_STYLES = {"passed": "green", "failed": "red", "warning": "yellow", "skipped": "dim"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "hardpoint check [options] -- COMMAND [ARGUMENT ...]"
    parser.add_argument("--strict", action="store_true", help="a broken SHOULD fails too")
    for flag, about in (("--only", "try just these"), ("--skip", "leave these out")):
        parser.add_argument(flag, metavar="RULE,...", action="extend", type=_names, default=[], help=about)
    parser.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=float,
        default=DEFAULT_TIMEOUT,
        help="for each answer or return (default: 10)",
    )
    parser.add_argument("--plugin-dir", metavar="DIR", help="use this folder, and no mount namespace")
    parser.add_argument("--junit", metavar="FILE", help="also write the result as JUnit XML")
    add_json(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the plugin, in any language").required = False


def _names(text: str) -> list[str]:
    return text.replace(",", " ").split()


def run(options: argparse.Namespace) -> int:
    start_logging(options, "error")
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    check = Check(
        command,
        options.plugin_dir,
        strict=options.strict,
        only=options.only,
        skip=options.skip,
        timeout=options.timeout,
    )

    def progress(result: Result) -> None:
        detail = f" {result.rule:<21} {result.seen:.150}"
        if options.json:
            print(printable(LABELS[result.status] + detail).rstrip(), file=sys.stderr)
        else:
            output.line((LABELS[result.status], _STYLES[result.status]), detail)

    if options.junit and not os.access(os.path.dirname(options.junit) or ".", os.W_OK):
        raise UsageError(f"cannot write {options.junit}: its folder is missing or read-only")
    report = run_until_signalled(check.run(progress), (*STOP_SIGNALS, signal.SIGHUP))
    if report is None:
        return 130
    if options.json:
        output.print_json(_as_data(report))
    else:
        print(f"\n{report}")
    if options.junit:
        try:
            Path(options.junit).write_bytes(as_junit(report))
        except OSError as error:
            raise UsageError(f"cannot write {options.junit}: {error.strerror}") from None
    return 0 if report.ok else 1


def _as_data(report: Report) -> dict[str, object]:
    keys = ("rule", "level", "status", "seen", "seconds", "consequence", "remedy", "output")
    results = [{key: getattr(result, key) for key in keys} for result in report.results]
    return {"ok": report.ok, "resources": report.resources, "restarts": report.restarts, "results": results}
