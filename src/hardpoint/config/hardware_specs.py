"""The keys of the sources that match hardware."""

from typing import Annotated, Literal, TypeAlias, TypeVar

import msgspec

from hardpoint.config import scalars
from hardpoint.config.source_specs import Section
from hardpoint.documents.convert import Validator
from hardpoint.model import hardware_ids
from hardpoint.sdk.errors import UsageError

T = TypeVar("T")
Some: TypeAlias = T | Annotated[list[T], scalars.NOT_EMPTY]

HexId = Annotated[str, Validator(hardware_ids.hex_id)]
Subsystem = Annotated[str, Validator(hardware_ids.subsystem_name)]


class _Selector(Section, frozen=True):
    def selection(self) -> dict[str, str | list[str]]:
        values = {field.encode_name: getattr(self, field.name) for field in msgspec.structs.fields(self)}
        return {
            key: value for key, value in values.items() if value is not None and key not in ("subsystem", "identity")
        }

    def __post_init__(self) -> None:
        if not self.selection():
            raise UsageError("it would match every device; give a key such as 'vendor'")


class UsbSpec(_Selector, frozen=True):
    vendor: Some[HexId] | None = None
    product: Some[HexId] | None = None
    serial: Some[scalars.Name] | None = None
    port: Some[scalars.Name] | None = None
    subsystem: Some[Subsystem] | None = None
    identity: Literal["serial", "port"] | None = None


class PciSpec(_Selector, frozen=True):
    vendor: Some[HexId] | None = None
    device: Some[HexId] | None = None
    class_: Some[Annotated[str, Validator(hardware_ids.pci_class)]] | None = msgspec.field(default=None, name="class")
    driver: Some[scalars.Name] | None = None
    address: Some[Annotated[str, Validator(hardware_ids.pci_address)]] | None = None
    parent: Some[scalars.Name] | None = None
    subsystem: Some[Subsystem] | None = None


class UdevSpec(Section, frozen=True):
    subsystem: Subsystem
    name: Some[scalars.Name] | None = None
    properties: dict[scalars.Name, Some[str]] | None = None
    attributes: dict[Annotated[str, Validator(hardware_ids.attribute_name)], Some[str]] | None = None
