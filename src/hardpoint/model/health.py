"""A health check as the config declares it, and the count of its results."""

from msgspec import Struct

from hardpoint.model.overrides import values_of
from hardpoint.model.template import Template
from hardpoint.sdk.device import Device

UNCHECKED = "its first health check has not finished"


class HealthCheck(Struct, frozen=True):
    command: tuple[Template, ...] = ()
    file: Template | None = None
    equals: Template | None = None
    interval: float = 10
    timeout: float = 5
    failure_threshold: int = 1
    success_threshold: int = 1

    def words(self) -> set[str]:
        return {word for template in (*self.command, self.file, self.equals) if template for word in template.words}

    def filled(self, device: Device) -> tuple[str, ...]:
        """The command's arguments, or the file and the content that it should have."""
        values = values_of(device)
        if self.file:
            return self.file.fill(values, as_path=True), *([self.equals.fill(values)] if self.equals else [])
        return tuple(argument.fill(values) for argument in self.command)


class Verdict:
    """The first result decides at once; after that it takes a threshold of results in a row."""

    def __init__(self, check: HealthCheck, *, presumed_healthy: bool) -> None:
        self._check = check
        self._contrary = 0
        self.fault: str | None = None if presumed_healthy else UNCHECKED

    def count(self, fault: str | None) -> bool:
        """True if the verdict changed. The reason stays that of the turn, so that a changing one is no news."""
        if self.fault is not UNCHECKED:
            self._contrary = self._contrary + 1 if bool(fault) != bool(self.fault) else 0
            if self._contrary < (self._check.failure_threshold if fault else self._check.success_threshold):
                return False
        self.fault, self._contrary = fault, 0
        return True
