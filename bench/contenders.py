"""The programs that are measured, and the command with which each offers the same resources.

Every version of Hardpoint starts the same way: this interpreter, `-m hardpoint`, and its own source on PYTHONPATH.
"""

import compileall
import json
import sys
from dataclasses import dataclass
from pathlib import Path

from bench.sizes import DOMAIN, Resources

CHECKOUT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Command:
    arguments: list[str]
    env: dict[str, str]


@dataclass(frozen=True)
class Hardpoint:
    name: str
    checkout: Path

    def compile(self) -> None:
        """A version without bytecode would start several times slower."""
        compileall.compile_dir(self.checkout / "src", quiet=1)

    def command(self, resources: Resources, folder: Path, host_root: Path | None = None) -> Command:
        (folder / "config.json").write_text(json.dumps({"resources": resources}, separators=(",", ":")))
        flags = [
            f"--config={folder}/config.json",
            f"--plugin-dir={folder}/plugins",
            f"--run-dir={folder}/run",
            f"--cdi-dir={folder}/cdi",
            f"--kubelet-root={folder}/kubelet",
            "--listen=127.0.0.1:0",
        ]
        if host_root:
            flags.append(f"--host-root={host_root}")
        return Command([sys.executable, "-m", "hardpoint", "serve", *flags], {"PYTHONPATH": f"{self.checkout}/src"})


@dataclass(frozen=True)
class Peer:
    """generic-device-plugin. It polls, and is given plain paths only."""

    name: str
    binary: str

    def command(self, resources: Resources, folder: Path, host_root: Path | None = None) -> Command:
        flags = [f"--domain={DOMAIN}", f"--plugin-directory={folder}/plugins", "--listen=127.0.0.1:0"]
        for name, resource in resources.items():
            group = {"count": resource["slots"], "paths": [{"path": resource["paths"]}]}
            spec = {"name": name.removeprefix(f"{DOMAIN}/"), "groups": [group]}
            flags.append(f"--device={json.dumps(spec)}")
        return Command([self.binary, *flags], {})


Program = Hardpoint | Peer
