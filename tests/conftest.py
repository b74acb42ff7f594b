import fcntl
import logging
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from tests.kit.command import HARDPOINT, Process
from tests.kit.guard import runtime_guard

runtime_guard.install()
os.environ["GRPC_VERBOSITY"] = "NONE"
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.register_profile("long", deadline=None, database=None, max_examples=20_000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))


@pytest.fixture(autouse=True)
def breaches(monkeypatch):
    """The file in which the guard reports a blocked event loop or a dead task. The test fails unless it stays empty."""
    with tempfile.NamedTemporaryFile(prefix="hp-breaches-") as report:
        monkeypatch.setenv(runtime_guard.REPORT, report.name)
        monkeypatch.setenv("PYTHONPATH", os.path.dirname(runtime_guard.__file__), prepend=os.pathsep)
        yield Path(report.name)
        assert not (found := Path(report.name).read_text()), "\n".join(dict.fromkeys(found.splitlines()))[:5000]


@pytest.fixture
def folder():
    """Short enough for sockets, unlike tmp_path."""
    path = Path(tempfile.mkdtemp(prefix="hp"))
    yield path
    shutil.rmtree(path)


@pytest.fixture(autouse=True)
def private_host_folders(folder, monkeypatch):
    monkeypatch.setenv("HARDPOINT_RUN_DIR", str(folder / "run"))
    monkeypatch.setenv("HARDPOINT_CDI_DIR", str(folder / "cdi"))


@pytest.fixture
def sample_files():
    """The kubernetes-sample drop-in has fixed paths, so tests that reach them take turns."""
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
        for name in ("Dev-1", "Dev-2"):
            Path("/tmp", name).unlink(missing_ok=True)


@pytest.fixture
def host(folder):
    from tests.kit.host import Host

    return Host(folder / "host")


@pytest.fixture
def plugin_dir(folder):
    return folder / "plugins"


@pytest.fixture
def dev(folder):
    """Stands in for /dev. Without root, a link to /dev/null is the way to plug a node in."""
    (folder / "dev").mkdir()
    return folder / "dev"


@pytest.fixture
def peer(plugin_dir):
    from tests.kit.grpcio_kubelet import GrpcioKubelet

    kubelet = GrpcioKubelet(plugin_dir).start()
    yield kubelet
    kubelet.stop()


@pytest.fixture
def sdk(plugin_dir, caplog):
    from tests.kit.sdk import Sdk

    caplog.set_level(logging.INFO, "hardpoint")
    running = Sdk(plugin_dir=plugin_dir)
    yield running
    running.close()
    assert not [record for record in caplog.get_records("call") if record.exc_info], "a traceback was logged"


@pytest.fixture
def spawn(folder):
    processes = []

    def start(*command, env=None, **options):
        processes.append(Process(command, env, **options))
        return processes[-1]

    yield start
    for process in processes:
        process.stop(signal.SIGKILL)
        print(process.log[-5000:])
    assert not any("Traceback" in process.log for process in processes)


@pytest.fixture
def serve(spawn, folder, plugin_dir):
    def start(config, *flags, env=None):
        path = folder / "config.yaml"
        if config is not None:
            path.write_bytes(config if isinstance(config, bytes) else config.encode())
        return spawn(*HARDPOINT, "serve", "-c", path, "--plugin-dir", plugin_dir, *flags, env=env)

    return start


@pytest.fixture
def api_server(folder):
    from tests.kit.api_server import ApiServer

    server = ApiServer(folder)
    yield server
    server.close()
