"""The config's sources, as plugins to use from Python."""

from hardpoint.sources.counter import Counter
from hardpoint.sources.fake import Fake
from hardpoint.sources.paths import Paths
from hardpoint.sources.sgx import Sgx

__all__ = ["Counter", "Fake", "Paths", "Sgx"]
