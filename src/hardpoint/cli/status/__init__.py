"""`hardpoint status`."""

from hardpoint.cli.status.command import add_arguments, run

__all__ = ["add_arguments", "run"]
