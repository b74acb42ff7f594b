"""squat/generic-device-plugin."""

from hardpoint.compat.generic_device_plugin.command import translate

__all__ = ["translate"]
