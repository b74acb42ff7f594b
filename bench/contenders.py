"""The same devices, offered by each program."""

import json
import os
import stat
import sys
from dataclasses import dataclass
from pathlib import Path

DOMAIN = "bench.example"


@dataclass(frozen=True)
class Size:
    title: str
    resources: int = 1
    nodes: int = 10
    slots: int = 1

    @property
    def names(self) -> list[str]:
        return [f"r{number}" for number in range(self.resources)]


SIZES = [
    Size("10 IDs"),
    Size("10,000 IDs", slots=1000),
    Size("50,000 IDs", slots=5000),
    Size("100 resources", resources=100),
    Size("100 nodes", nodes=100),
    Size("1,000 nodes", nodes=1000),
]


def plug(path: Path, number: int) -> None:
    """A real node, in a range that Linux keeps for experiments. Without root, a link to one."""
    try:
        os.mknod(path, stat.S_IFCHR | 0o600, os.makedev(240, number))
    except PermissionError:
        path.symlink_to("/dev/null")


def hardpoint(size: Size, folder: Path) -> list[str]:
    resources = {f"{DOMAIN}/{name}": {"paths": f"{folder}/{name}/*", "slots": size.slots} for name in size.names}
    (folder / "config.json").write_text(json.dumps({"resources": resources}))
    flags = [f"--config={folder}/config.json", f"--plugin-dir={folder}/plugins", f"--run-dir={folder}/run"]
    return [str(Path(sys.executable).with_name("hardpoint")), "serve", *flags, "--listen=127.0.0.1:0"]


def peer(binary: str, size: Size, folder: Path) -> list[str]:
    specs = [{"name": n, "groups": [{"count": size.slots, "paths": [{"path": f"{folder}/{n}/*"}]}]} for n in size.names]
    flags = [f"--domain={DOMAIN}", f"--plugin-directory={folder}/plugins", "--listen=127.0.0.1:0"]
    return [binary, *flags, *(f"--device={json.dumps(spec)}" for spec in specs)]
