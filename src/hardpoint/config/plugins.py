"""Each source's section becomes its plugin."""

import os
from dataclasses import dataclass

from hardpoint import sources
from hardpoint.config import source_specs as specs
from hardpoint.config.python_source import load_plugin
from hardpoint.config.schema import ResourceSpec, as_list
from hardpoint.model.device import Device
from hardpoint.model.globs import PathGlob
from hardpoint.model.plugin import Plugin
from hardpoint.model.quantity import mebibytes
from hardpoint.sources.sgx import DEFAULT_COUNT, Kind


@dataclass(frozen=True)
class Surroundings:
    config_folder: str
    host_root: str

    def beside_config(self, path: str | None) -> str | None:
        return os.path.join(self.config_folder, path) if path else None


def make_plugin(spec: ResourceSpec, around: Surroundings) -> Plugin:
    if spec.python is not None:
        return load_plugin(spec.python, spec.options or {}, around.config_folder)
    if spec.counter is not None:
        return _counter(spec.counter, around)
    if spec.fake is not None:
        return _fake(spec.fake, around)
    if spec.sgx is not None:
        return _sgx(spec.sgx, around)
    return sources.Paths(as_list(spec.paths), host_root=around.host_root)


def known_words(spec: ResourceSpec) -> list[str] | None:
    """The placeholders that the source can fill, where that is known before it runs."""
    if spec.paths:
        words = [word for path in as_list(spec.paths) for word in PathGlob.parse(path).words]
        return ["id", "path", "name", "target", *words]
    return {"counter": ["id"], "fake": ["id"], "sgx": ["id", "path", "name"]}.get(spec.source)


def _counter(spec: specs.CounterSpec | int, around: Surroundings) -> Plugin:
    spec = specs.CounterSpec(spec) if isinstance(spec, int) else spec
    return sources.Counter(spec.count or 0, file=around.beside_config(spec.file), prefix=spec.prefix)


def _fake(spec: specs.FakeSpec | specs.FakeDevices | int, around: Surroundings) -> Plugin:
    if not isinstance(spec, specs.FakeSpec):
        spec = specs.FakeSpec(count=spec) if isinstance(spec, int) else specs.FakeSpec(devices=spec)
    entries = [specs.FakeDeviceSpec(entry) if isinstance(entry, str) else entry for entry in spec.devices or ()]
    devices = [
        Device(
            e.id, healthy=e.healthy, reason="" if e.healthy else "the config says so", numa_nodes=as_list(e.numa_nodes)
        )
        for e in entries
    ]
    return sources.Fake(
        spec.count or devices, file=around.beside_config(spec.file), faults=around.beside_config(spec.faults)
    )


def _sgx(spec: specs.SgxSpec | Kind, around: Surroundings) -> Plugin:
    spec = specs.SgxSpec(spec) if isinstance(spec, str) else spec
    return sources.Sgx(
        spec.kind,
        unit=mebibytes(spec.unit or "1"),
        size=mebibytes(spec.size) if spec.size else None,
        count=DEFAULT_COUNT if spec.count is None else spec.count,
        aesm=spec.aesm,
        host_root=around.host_root,
    )
