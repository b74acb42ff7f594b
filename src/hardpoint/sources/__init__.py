"""The config's sources, as plugins to use from Python."""

from hardpoint.sources.paths import Paths

__all__ = ["Paths"]
