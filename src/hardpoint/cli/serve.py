import argparse

from hardpoint.cli.options import add_serving, start_logging
from hardpoint.config.load import load
from hardpoint.daemon.daemon import Daemon
from hardpoint.daemon.process import run_until_signalled
from hardpoint.daemon.settings import Settings
from hardpoint.inventory.resource import Resource
from hardpoint.support.log import log
from hardpoint.support.waiting import forever
from hardpoint.version import __version__


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-c", "--config", metavar="FILE", required=True, help="the config, in YAML or JSON")
    add_serving(parser)


def run(options: argparse.Namespace) -> int:
    start_logging(options)
    settings = Settings.resolve(
        plugin_dir=options.plugin_dir, kubelet_socket=options.kubelet_socket, listen=options.listen
    )
    resources = load(options.config)
    log.info(
        "hardpoint %s serves %d resource%s from %s",
        __version__,
        len(resources),
        "s" * (len(resources) != 1),
        options.config,
    )
    run_until_signalled(_serve(settings, resources))
    return 0


async def _serve(settings: Settings, resources: list[Resource]) -> None:
    async with Daemon(settings) as daemon:
        for resource in resources:
            daemon.add(resource)
        await forever()
