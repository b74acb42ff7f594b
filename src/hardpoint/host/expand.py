"""What a glob matches on the host."""

from collections.abc import Iterator
from typing import NamedTuple

from hardpoint.host.walk import Found, Walk
from hardpoint.model.globs import Part, PathGlob


class Match(NamedTuple):
    path: str
    """As the glob spells it, links and all."""
    found: Found | None
    """None for a link that leads nowhere."""
    words: dict[str, str]


def expand(walk: Walk, glob: PathGlob) -> list[Match]:
    matches = [Match("", walk.resolve("/"), {})]
    for part in glob.parts:
        matches = [below for match in matches for below in _below(walk, match, part)]
    return matches


def _below(walk: Walk, parent: Match, part: Part) -> Iterator[Match]:
    if parent.found is None or not parent.found.is_folder:
        return
    folder, path, words = parent.found.path, parent.path, parent.words
    if part.pattern is None:
        entries: list[tuple[str, tuple[str, ...], Found | None]] = [(part.name, (), walk.child(folder, part.name))]
    else:
        entries = [(match[0], match.groups(), found) for match, found in walk.children(folder, part.pattern)]
    for name, texts, found in entries:
        if texts:
            words = dict(parent.words)
            if any(words.setdefault(word, text) != text for word, text in zip(part.words, texts, strict=True)):
                continue
        if found or walk.is_link(folder, name):
            yield Match(f"{path}/{name}", found, words)
