import argparse

from hardpoint.config.load import load
from hardpoint.daemon.program import Program
from hardpoint.daemon.settings import Settings
from hardpoint.support.flags import add_serving, start_logging
from hardpoint.support.log import log
from hardpoint.version import __version__


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-c", "--config", metavar="FILE", required=True, help="the config, in YAML or JSON")
    add_serving(parser)


def run(options: argparse.Namespace) -> int:
    start_logging(options)
    settings = Settings.from_flags(options)
    resources = load(options.config, settings.places)
    log.info("hardpoint %s serves %s", __version__, options.config)
    Program(settings, resources).run()
    return 0
