"""Each source's section becomes its plugin."""

from dataclasses import dataclass

from hardpoint.config.python_source import load_plugin
from hardpoint.config.schema import ResourceSpec, as_list
from hardpoint.model.globs import PathGlob
from hardpoint.model.plugin import Plugin
from hardpoint.sources.paths import Paths


@dataclass(frozen=True)
class Surroundings:
    config_folder: str
    host_root: str


def make_plugin(spec: ResourceSpec, around: Surroundings) -> Plugin:
    if spec.python:
        return load_plugin(spec.python, spec.options or {}, around.config_folder)
    return Paths(as_list(spec.paths), host_root=around.host_root)


def known_words(spec: ResourceSpec) -> list[str] | None:
    """The placeholders that the source can fill, where that is known before it runs."""
    if spec.paths:
        words = [word for path in as_list(spec.paths) for word in PathGlob.parse(path).words]
        return ["id", "path", "name", "target", *words]
    return None
