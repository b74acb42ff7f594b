"""`hardpoint scan`."""

from hardpoint.cli.scan.command import add_arguments, run

__all__ = ["add_arguments", "run"]
