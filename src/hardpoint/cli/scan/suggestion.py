"""Findings as a config to paste. Hardware's text goes into it only as quoted JSON or as a comment."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from hardpoint.cli.scan.findings import Finding
from hardpoint.log import printable

DOMAIN = "example.com"


def config_text(findings: Sequence[Finding]) -> str:
    by_config: dict[str, list[Finding]] = {}
    for finding in findings:
        by_config.setdefault(json.dumps(finding.config), []).append(finding)
    used: Counter[str] = Counter()
    offered: list[str] = []
    lines: list[str] = []
    for alike in sorted(by_config.values(), key=lambda alike: alike[0].host_uses_it):
        slug = _slug(alike[0])
        used[slug] += 1
        name = f"{DOMAIN}/{slug}" + (f"_{used[slug]}" if used[slug] > 1 else "")
        offered += [] if alike[0].host_uses_it else [name]
        lines += _resource(name, alike)
    return "\n".join(
        [
            "# Keep the resources that you want, and rename them as you like.",
            "resources:" if offered else "resources: {}",
            *lines,
            "",
            "# A container asks for one in its pod's manifest:",
            "#   resources:",
            "#     limits:",
            f"#       {offered[0] if offered else f'{DOMAIN}/NAME'}: 1",
        ]
    )


def _resource(name: str, alike: list[Finding]) -> Iterator[str]:
    first = alike[0]
    nodes = [node for finding in alike for node in finding.nodes]
    about = [first.name + (f" ({len(alike)} of them)" if len(alike) > 1 else ""), " ".join(nodes[:6]), first.note]
    about += ["the host may need it, so it is commented out"] if first.host_uses_it else []
    yield printable("  # " + "; ".join(filter(None, about)))
    prefix = "  # " if first.host_uses_it else "  "
    yield f"{prefix}{name}:"
    for key, value in first.config.items():
        text = (
            "{" + ", ".join(f"{k}: {json.dumps(v)}" for k, v in value.items()) + "}"
            if isinstance(value, dict)
            else json.dumps(value)
        )
        yield f"{prefix}  {key}: {_without_surrogates(text)}"


def _without_surrogates(text: str) -> str:
    """JSON escapes a rare character as a pair, which YAML does not read."""
    pair = r"\\\\|(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})"
    return re.sub(pair, lambda m: "\\U" + format(ord(json.loads(f'"{m[1]}"')), "08x") if m[1] else m[0], text)


def _slug(finding: Finding) -> str:
    text = str(finding.attributes.get("model") or finding.name)
    slug = re.sub("[^a-z0-9]+", "-", text.lower())[:40].strip("-") or finding.kind
    return f"{slug}-vf" if "parent" in finding.attributes else slug
