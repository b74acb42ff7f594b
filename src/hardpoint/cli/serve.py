"""`hardpoint serve`: load a config, and run the daemon on it until a signal.

A config that does not load is status 2.
"""

import argparse

from hardpoint.config.reload import LiveConfig
from hardpoint.daemon.flags import add_serving, start_logging
from hardpoint.daemon.program import Program
from hardpoint.daemon.settings import Settings
from hardpoint.log import log
from hardpoint.version import __version__


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-c", "--config", metavar="FILE", required=True, help="YAML or JSON; edits apply at once")
    add_serving(parser)


def run(options: argparse.Namespace) -> int:
    start_logging(options)
    settings = Settings.from_flags(options)
    config = LiveConfig(options.config, settings.places)
    log.info("hardpoint %s serves %s", __version__, options.config)
    Program(settings, config.resources, job=config.follow, on_hangup=config.force).run()
    return 0
