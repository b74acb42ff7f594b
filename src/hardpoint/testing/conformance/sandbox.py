"""The folders of one check, which are gone afterwards.

By default the plugin gets a mount namespace, where a temporary folder stands in for the kubelet's. With
`--plugin-dir` it uses the given folder, which is refused if it holds a kubelet's files or any socket.
"""

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from hardpoint.host import sockets
from hardpoint.host.sockets import short_temporary_folder
from hardpoint.model.names import KUBELET_ROOT, PLUGIN_DIR
from hardpoint.sdk.errors import UsageError
from hardpoint.testing.kubelet import checkpoint
from hardpoint.testing.kubelet.node import Places

_LAUNCHER = [sys.executable, "-I", "-S", os.path.join(os.path.dirname(__file__), "launcher.py")]


@dataclass(frozen=True)
class Sandbox:
    places: Places
    launcher: list[str]
    env: dict[str, str]


@contextlib.contextmanager
def sandbox(plugin_dir: str | None) -> Iterator[Sandbox]:
    with contextlib.ExitStack() as stack:
        root = short_temporary_folder()
        stack.callback(shutil.rmtree, root, ignore_errors=True)
        places = Places.under(root)
        env = {"HARDPOINT_RUN_DIR": f"{root}/run", "HARDPOINT_CDI_DIR": f"{root}/cdi"}
        if plugin_dir is None:
            _require_namespace(root)
            env |= {"HARDPOINT_PLUGIN_DIR": PLUGIN_DIR, "HARDPOINT_KUBELET_ROOT": KUBELET_ROOT}
            yield Sandbox(replace(places, root_for_plugins=KUBELET_ROOT), [*_LAUNCHER, root], env)
        else:
            folder = stack.enter_context(_borrowed(os.path.abspath(plugin_dir)))
            env |= {"HARDPOINT_PLUGIN_DIR": folder, "HARDPOINT_KUBELET_ROOT": root}
            yield Sandbox(replace(places, plugin_dir=folder), [*_LAUNCHER, ""], env)


def _require_namespace(root: str) -> None:
    trial = subprocess.run([*_LAUNCHER, root], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if trial.returncode:
        raise UsageError(
            f"cannot give the plugin a private {KUBELET_ROOT} ({trial.stderr.strip()}): that takes root or user "
            "namespaces. If the plugin can be pointed at another folder, pass that same folder as --plugin-dir"
        )


@contextlib.contextmanager
def _borrowed(folder: str) -> Iterator[str]:
    try:
        before = set(os.listdir(folder))
    except FileNotFoundError:
        before = None
    except OSError as error:
        raise UsageError(f"cannot use {folder}: {error.strerror}") from None
    if any(name.startswith("kubelet") or sockets.is_socket(f"{folder}/{name}") for name in before or ()):
        raise UsageError(
            f"{folder} holds a kubelet's or a plugin's files, which a check would destroy; use an empty folder"
        )
    missing = [path for path in (Path(folder), *Path(folder).parents) if not path.exists()]
    try:
        yield folder
    finally:
        with contextlib.suppress(OSError):
            for name in set(os.listdir(folder)) - (before or set()):
                path = f"{folder}/{name}"
                if not before or name == checkpoint.NAME or sockets.is_socket(path):
                    _remove(path)
            for made in missing:
                made.rmdir()


def _remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        os.unlink(path)
