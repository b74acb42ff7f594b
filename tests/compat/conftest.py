import pytest

from tests.kit.command import HARDPOINT


@pytest.fixture
def compat(spawn, plugin_dir):
    return lambda *arguments, env=None, **options: spawn(
        *HARDPOINT, "compat", *arguments, env={"HARDPOINT_PLUGIN_DIR": plugin_dir, **(env or {})}, **options
    )
