from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from hardpoint.model.health import HealthCheck
from hardpoint.model.overrides import Overrides
from hardpoint.model.placement import Strategy
from hardpoint.sdk.edits import Edits
from hardpoint.sdk.plugin import Plugin

Api = Literal["devicePlugin", "dra"]


class Resource(Struct, frozen=True):
    """A plugin under its name, with what the config adds to it."""

    name: str
    plugin: Plugin
    shape: Overrides | None = None
    shared: Callable[[], Edits] | None = None
    health: HealthCheck | None = None
    prefer: Strategy | None = None
    cdi: bool = False
    api: Api = "devicePlugin"
    origin: object = None
    """The config's section, if it has one."""
