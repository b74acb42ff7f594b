"""`hardpoint scan`: its flags, and what was found as a table, as JSON or as a config. It writes nothing to the host."""

import argparse

from hardpoint.cli import output
from hardpoint.cli.scan.findings import Finding, Survey
from hardpoint.cli.scan.suggestion import config_text
from hardpoint.daemon.flags import add_host_root, add_json, start_logging
from hardpoint.log import some
from hardpoint.sdk.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-c", "--config", metavar="FILE", help="show what each resource matches, or why nothing does")
    parser.add_argument("--yaml", action="store_true", help="write a config to paste, and the lines for a pod")
    add_host_root(parser)
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    if options.yaml and (options.config or options.json):
        raise UsageError("--yaml goes with neither -c nor --json")
    start_logging(options, "warning")
    if options.config:
        from hardpoint.cli.scan.config_report import report

        return report(options.config, options.host_root, as_json=options.json)
    findings = Survey(options.host_root).findings()
    if options.yaml:
        print(config_text(findings))
    elif options.json:
        output.print_json({"devices": [_as_data(finding) for finding in findings]})
    elif findings:
        _show(findings)
    else:
        output.line(f"No device that pods could use is in /dev and /sys under {options.host_root}.")
    return 0


def _as_data(finding: Finding) -> dict[str, object]:
    return {
        "kind": finding.kind,
        "name": finding.name,
        "paths": finding.nodes,
        "numaNodes": [] if finding.numa_node is None else [finding.numa_node],
        "attributes": finding.attributes,
        "config": finding.config,
        "note": finding.note,
    }


def _show(findings: list[Finding]) -> None:
    output.table(map(_row, findings), header=["KIND", "NAME", "ID", "SERIAL", "PLACE", "DRIVER", "NUMA", "NODES"])
    for finding in findings:
        if finding.note:
            output.line(("Note: ", "yellow"), f"the device on port {finding.attributes.get('port')} {finding.note}")
    output.line()
    output.line(("`hardpoint scan --yaml` writes a config for these.", "dim"))


def _row(finding: Finding) -> list[output.Cell]:
    facts = {key: str(value) for key, value in finding.attributes.items()}
    cells = [
        finding.kind,
        finding.name[:48],
        ":".join(facts[key] for key in ("vendor", "product", "device") if key in facts),
        facts.get("serial", "")[:32],
        facts.get("port") or facts.get("address"),
        facts.get("driver") if "port" not in facts else "",
        "" if finding.numa_node is None else str(finding.numa_node),
        some(finding.nodes, 3),
    ]
    return [cell or "-" for cell in cells]
