import argparse
import os
from dataclasses import dataclass

from hardpoint.daemon.http import parse_address
from hardpoint.model.edits import StrPath
from hardpoint.model.names import KUBELET_SOCKET, PLUGIN_DIR


@dataclass(frozen=True)
class Settings:
    plugin_dir: str
    kubelet_socket: str
    listen: str | None
    host_root: str

    @classmethod
    def from_flags(cls, flags: argparse.Namespace) -> "Settings":
        return cls.resolve(
            plugin_dir=flags.plugin_dir,
            kubelet_socket=flags.kubelet_socket,
            listen=flags.listen,
            host_root=flags.host_root,
        )

    @classmethod
    def resolve(
        cls,
        *,
        plugin_dir: StrPath | None = None,
        kubelet_socket: StrPath | None = None,
        listen: str | None = None,
        host_root: StrPath = "/",
    ) -> "Settings":
        folder = os.fspath(plugin_dir or os.environ.get("HARDPOINT_PLUGIN_DIR") or PLUGIN_DIR)
        if listen:
            parse_address(listen)
        return cls(
            plugin_dir=folder,
            kubelet_socket=os.fspath(kubelet_socket or os.path.join(folder, KUBELET_SOCKET)),
            listen=listen,
            host_root=os.fspath(host_root),
        )
