"""Shell-style patterns, where a word in braces matches as * does and is remembered."""

import re

from msgspec import Struct

from hardpoint.model.template import WORD
from hardpoint.sdk import values
from hardpoint.sdk.errors import UsageError

MAX_LENGTH = 4096
MAX_PARTS = 64
_TOKEN = re.compile(
    r"(?P<star>\*+)|\{(?P<word>" + WORD + r")\}|(?P<any>\?)|\[(?P<set>[!^]?+\]?+[^\]]*)\]|(?P<char>\{\{|\}\}|\\.|.)",
    re.DOTALL,
)


class Part(Struct, frozen=True):
    """One level of a path: a plain name, or a pattern with a group for each of its words."""

    name: str
    pattern: re.Pattern[str] | None = None
    words: tuple[str, ...] = ()


class PathGlob(Struct, frozen=True):
    text: str
    parts: tuple[Part, ...]

    @classmethod
    def parse(cls, path: object) -> "PathGlob":
        text = values.absolute_path(path, "a path")
        names = [name for name in text.split("/") if name not in ("", ".")]
        if len(text) > MAX_LENGTH or len(names) > MAX_PARTS:
            raise UsageError(f"a path can have at most {MAX_LENGTH} characters and {MAX_PARTS} levels")
        parts = tuple(_part(name, text) for name in names)
        if not parts or any(part.name in (".", "..") for part in parts):
            raise UsageError(f"{text!r} must name something below /, without '..'")
        return cls(text, parts)

    @property
    def words(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(word for part in self.parts for word in part.words))


def _part(name: str, whole: str) -> Part:
    runs: list[list[str]] = [[]]  # What stands between the stars.
    stars: list[str] = []
    words: list[str] = []
    literal: list[str] = []
    tokens = list(_TOKEN.finditer(name))
    for token in tokens:
        if token["star"] or token["word"]:
            stars.append("(%s)" if token["word"] else "%s")
            words += [token["word"]] if token["word"] else []
            runs.append([])
        elif token["any"]:
            runs[-1].append(".")
        elif token["set"] is not None:
            runs[-1].append(_character_set(token["set"], whole))
        elif token[0] == "{":
            raise UsageError(f"in {whole!r:.80}, braces take one word, as in {{card}}; list alternatives one by one")
        elif token[0] == "[":
            raise UsageError(f"in {whole!r:.80}, a '[' is never closed; write '\\[' for a bracket")
        else:
            literal.append(token[0][-1])
            runs[-1].append(re.escape(token[0][-1]))
    if len(literal) == len(tokens):
        return Part("".join(literal))
    hidden = "" if name.startswith(".") else r"(?!\.)"
    return Part(name, re.compile(hidden + without_backtracking(runs, stars), re.DOTALL), tuple(words))


def without_backtracking(runs: list[list[str]], stars: list[str]) -> str:
    """Each star but the last takes as little as it can, once, so no pattern takes exponential time."""
    regex = "".join(runs[0])
    for number, (star, run) in enumerate(zip(stars, runs[1:], strict=True), 1):
        regex += star % ".*" + "".join(run) if number == len(stars) else f"(?>{star % '.*?'}{''.join(run)})"
    return regex


def _character_set(body: str, whole: str) -> str:
    negated = body[0] in "!^"
    members = ""
    for low, high in re.findall("(.)(?:-(.))?", body[negated:], re.DOTALL):
        if high and high < low:
            raise UsageError(f"in {whole!r:.80}, the range {low}-{high} runs backwards")
        members += re.escape(low) + (f"-{re.escape(high)}" if high else "")
    return f"[{'^' * negated}{members}]"
