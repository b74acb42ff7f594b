"""The errors that Hardpoint raises on purpose.

The text of each is a sentence for the user, with no traceback needed.
"""


class Error(Exception):
    """The root of Hardpoint's errors."""


class DeviceError(Error):
    """A refusal. Raised from a hook, its words reach the pod's event."""


class UsageError(Error, ValueError):
    """A mistake in a plugin, a file or a flag. The message says what to change."""


def describe(error: BaseException) -> str:
    """One line for a log or an event: our own errors are sentences, others need their type."""
    if isinstance(error, Error) and str(error):
        return str(error)
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
