"""A flag beats a variable that is not empty, which beats the config file."""

import os
from collections.abc import Sequence

from hardpoint.compat.flags import GoFlags
from hardpoint.compat.generic_device_plugin.config_file import SEARCHED, read_config
from hardpoint.compat.generic_device_plugin.fields import Fields, first_document
from hardpoint.compat.generic_device_plugin.specs import Spec, read_spec
from hardpoint.sdk.errors import UsageError

LOG_LEVELS = {"all": "debug", "debug": "debug", "info": "info", "warn": "warning", "error": "error", "none": "error"}


class Options:
    """The original's settings, each from the first of its three places that has it."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self.flags = _parser().read(arguments)
        try:
            self._file = read_config(self.flags.config)
        except UsageError as error:
            raise UsageError(f"failed to read config file: {error}") from None

    def text(self, name: str, default: str) -> str:
        attribute = name.replace("-", "_")
        if (given := getattr(self.flags, attribute)) is not None:
            return str(given)
        return os.environ.get(attribute.upper()) or self._file.text(name, default)

    @property
    def wants_version(self) -> bool:
        """Images often set VERSION to a release's number, which is not true."""
        return self.text("version", "") in ("1", "t", "T", "true", "True", "TRUE")

    def specs(self, notes: list[str]) -> list[Spec]:
        try:
            if self.flags.device:
                return [
                    read_spec(Fields(first_document(text, f"--device #{number}")), in_file=False)
                    for number, text in enumerate(self.flags.device, 1)
                ]
            variable = first_document(os.environ.get("DEVICE", ""), "DEVICE")
            if isinstance(variable.value, dict | list):
                nodes = variable.value if isinstance(variable.value, list) else [variable]
                return [read_spec(Fields(node), in_file=False) for node in nodes]
            if variable.value:
                notes.append(f"ignored the variable DEVICE, since {variable.kind} is not a spec")
            entries = self._file.each("devices") or self._file.each("device")
            return [read_spec(entry, in_file=True) for entry in entries]
        except UsageError as error:
            raise UsageError(f"failed to parse device: {error}") from None


def _parser() -> GoFlags:
    flags = GoFlags("generic-device-plugin", "Stands in for squat/generic-device-plugin.")
    flags.add_argument(
        "--device",
        action="append",
        metavar="SPEC",
        help="one resource in YAML or JSON, as in '{name: fuse, groups: [{count: 10, paths: [{path: /dev/fuse}]}]}'; "
        "can be repeated (default: $DEVICE, else the config file's list)",
    )
    flags.add_argument("--config", metavar="FILE", help=f"YAML, JSON or TOML (default: config.* in {SEARCHED} or here)")
    flags.add_argument("--domain", help="what resource names begin with (default: $DOMAIN, else squat.ai)")
    flags.add_argument(
        "--plugin-directory",
        "--plugin-dir",
        metavar="DIR",
        help="the folder of kubelet.sock (default: $PLUGIN_DIRECTORY, else the kubelet's)",
    )
    flags.add_argument("--listen", metavar="HOST:PORT", help="for /health and /metrics (default: $LISTEN, else :8080)")
    flags.add_argument("--log-level", metavar="LEVEL", help=f"{', '.join(LOG_LEVELS)} (default: $LOG_LEVEL, else info)")
    flags.add_switch("--version", "print the version and exit (default: $VERSION)", default=None)
    return flags
