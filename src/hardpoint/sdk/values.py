"""Checks that turn what an author passes into immutable values, or say what to change."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn, TypeVar

from hardpoint.sdk.errors import UsageError

T = TypeVar("T")


class FrozenDict(dict[str, T]):
    __slots__ = ()

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("this mapping is immutable; make a new Device or Edits")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


EMPTY: FrozenDict[Any] = FrozenDict()


def text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise UsageError(f"{what} must be a str, not {type(value).__name__} {value!r}; convert it with str()")
    if "\0" in value or not (value.isascii() or is_utf8(value)):
        raise UsageError(f"{what} must be valid UTF-8 without NUL characters, not {value!r}")
    return value


def is_utf8(value: str) -> bool:
    try:
        value.encode()
    except UnicodeEncodeError:
        return False
    return True


def absolute_path(value: object, what: str) -> str:
    path = text(os.fspath(value) if isinstance(value, os.PathLike) else value, what)
    if not path.startswith("/"):
        raise UsageError(f"{what} must be an absolute path, starting with /, not {path!r}")
    return path


def tuple_of(values: object, kind: type[T], what: str) -> tuple[T, ...]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise UsageError(f"{what} must be a list of {kind.__name__}, not {type(values).__name__} {values!r:.80}")
    items = tuple(values)
    for item in items:
        if not isinstance(item, kind):
            raise UsageError(f"{what} must hold {kind.__name__} values, not {type(item).__name__} {item!r:.80}")
    return items


def frozen_dict(values: object, what: str) -> FrozenDict[Any]:
    if not isinstance(values, Mapping):
        raise UsageError(f"{what} must be a dict, not {type(values).__name__} {values!r:.80}")
    for key in values:
        if not text(key, f"a key of {what}"):
            raise UsageError(f"{what} has an empty key")
    return FrozenDict(values) if values else EMPTY
