"""From the command line to a running program, or to the original's error."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from functools import partial

from hardpoint import log_output
from hardpoint.compat.flags import ExitError
from hardpoint.compat.generic_device_plugin.options import LOG_LEVELS, Options
from hardpoint.compat.generic_device_plugin.plugin import GenericDevices
from hardpoint.compat.generic_device_plugin.routes import add_routes
from hardpoint.compat.generic_device_plugin.specs import Spec
from hardpoint.daemon.program import Program
from hardpoint.daemon.settings import Settings
from hardpoint.inventory.resource import Resource
from hardpoint.log import log
from hardpoint.model.names import check_resource_name, is_dns_subdomain
from hardpoint.sdk.errors import Error, UsageError
from hardpoint.version import __version__


@contextlib.contextmanager
def _failing_as_the_original() -> Iterator[None]:
    try:
        yield
    except Error as error:
        message = str(error).replace("cannot listen on", "failed to listen on", 1)
        raise ExitError(1, message, "Execution failed") from None


class _Program(Program, frozen=True):
    def run(self) -> None:
        with _failing_as_the_original():
            super().run()


def translate(arguments: Sequence[str]) -> Program | None:
    with _failing_as_the_original():
        options = Options(arguments)
        if options.wants_version:
            print(f"hardpoint {__version__}")
            return None
        domain = options.text("domain", "squat.ai")
        if not is_dns_subdomain(domain):
            raise UsageError(
                f"failed to parse domain {domain!r:.300}: it must be a DNS-1123 subdomain, "
                "of lower-case letters, digits, '-' and '.'"
            )
        notes: list[str] = []
        specs = _by_resource(domain, options.specs(notes))
        _start_logging(options)
        for note in notes:
            log.warning("%s", note)
        options.flags.plugin_dir = options.text("plugin-directory", "")
        options.flags.listen = options.text("listen", ":8080")
        settings = Settings.from_flags(options.flags)
    plugins = {name: GenericDevices(spec.groups, settings.host_root) for name, spec in specs.items()}
    resources = [Resource(name, plugin) for name, plugin in plugins.items()]
    return _Program(settings, resources, job=partial(add_routes, plugins))


def _by_resource(domain: str, specs: list[Spec]) -> dict[str, Spec]:
    if not specs:
        raise UsageError("at least one device must be specified, with --device or under `devices` in a config file")
    by_resource: dict[str, Spec] = {}
    for spec in specs:
        if by_resource.setdefault(check_resource_name(f"{domain}/{spec.name}"), spec) is not spec:
            raise UsageError(f"failed to parse device {spec.name!r}: the name is repeated; put all groups in one spec")
    return by_resource


def _start_logging(options: Options) -> None:
    level = options.text("log-level", "info")
    if level not in (*LOG_LEVELS, *log_output.LEVELS):
        raise UsageError(f"log level {level:.80} unknown; possible values are: {', '.join(LOG_LEVELS)}")
    log_output.set_up(LOG_LEVELS.get(level, level), getattr(options.flags, "log_format", "text"))
    if level == "none":
        logging.disable()
