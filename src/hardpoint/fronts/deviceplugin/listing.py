import logging

from hardpoint.inventory.changes import summary
from hardpoint.log import Notes
from hardpoint.model.device_list import Stock
from hardpoint.wire.deviceplugin import ListEncoder, ListTooLargeError


class Listing:
    """The newest list that the kubelet can take, encoded once for all streams."""

    def __init__(self) -> None:
        self.encoded: list[bytes] | None = None
        self.problem: str | None = None
        self.summary = ""
        self._encoder = ListEncoder()
        self._notes = Notes(logging.ERROR)

    def update(self, stock: Stock) -> None:
        try:
            encoded = self._encoder.encode(stock)
        except ListTooLargeError as error:
            self.problem = str(error)
        else:
            self.problem, self.summary = None, summary(stock)
            if encoded != self.encoded:
                self.encoded = encoded
        self._notes.set([self.problem] if self.problem else [])
