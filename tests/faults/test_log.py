"""The log never holds the daemon up, and loses lines only when nobody reads them."""

import fcntl
import json
import os
import re
import select
import socket
import subprocess
import sys
import urllib.request

import pytest

from tests.kit.command import HARDPOINT
from tests.kit.grpcio_kubelet import healthy

NAME = "lab.example/thing"
PLUGIN = """
import logging, threading
import hardpoint as hp

class Chatty(hp.Plugin):
    async def discover(self):
        return [hp.Device("a")]

    async def on_allocate(self, request):
        for number in range({lines}):
            logging.getLogger("chatty").warning("line %d %s", number, "x" * {width})

class Lingering(Chatty):
    def __init__(self):
        threading.Thread(target=self.outlive_main).start()

    def outlive_main(self):
        threading.main_thread().join()
        for number in range({lines}):
            logging.getLogger("chatty").warning("line %d", number)
        threading.Event().wait()
"""
SLOW_STREAM = """
import sys, time
from hardpoint.cli.main import main

class Slow:
    def write(self, text):
        time.sleep(0.1)
        sys.stdout.write(text)

    def flush(self):
        sys.stdout.flush()

sys.stderr = Slow()
sys.exit(main())
"""


class Pipe:
    """A stderr of one page, which is read only when the test says so."""

    def __init__(self):
        self.reader, self.writer = os.pipe()
        self.size = fcntl.fcntl(self.writer, fcntl.F_SETPIPE_SZ, 4096)
        self.text = ""

    def fill(self):
        os.write(self.writer, b"\n" * self.size)

    def read_until(self, pattern):
        while not (match := re.search(pattern, self.text[-2 * self.size :])):
            assert select.select([self.reader], [], [], 15)[0], f"no {pattern!r} in {self.text[-1000:]}"
            self.text += os.read(self.reader, self.size).decode()
        return match

    def numbers(self):
        return [int(number) for number in re.findall(r"line (\d+)", self.text)]


@pytest.fixture
def pipe():
    pipe = Pipe()
    yield pipe
    os.close(pipe.reader)
    os.close(pipe.writer)


@pytest.fixture
def start(pipe, folder, plugin_dir):
    started = []

    def start(*flags, lines=0, width=50, plugin="Chatty", command=HARDPOINT):
        (folder / "chatty.py").write_text(PLUGIN.format(lines=lines, width=width))
        (folder / "c.yaml").write_text(f"resources: {{{NAME}: {{python: 'chatty:{plugin}'}}}}")
        serve = [*command, "serve", "-c", folder / "c.yaml", "--plugin-dir", plugin_dir, *flags]
        started.append(subprocess.Popen(serve, stderr=pipe.writer, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def test_resources_probes_and_sigterm_work_while_nobody_reads(peer, pipe, start):
    daemon = start("--listen", "127.0.0.1:0", lines=1000)
    port = pipe.read_until(r"listening on \S+:(\d+)\s")[1]
    peer.plugin(NAME).allocate("a")
    peer.restart()
    peer.plugin(NAME, healthy("a"))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/healthz", timeout=10) as response:
        assert response.status == 200
    daemon.terminate()
    assert daemon.wait(20) == 0


def test_an_error_ends_it_while_nobody_reads(pipe, start):
    pipe.fill()
    assert start(plugin="Absent").wait(20) == 2


@pytest.mark.parametrize(("lines", "width"), [(12_000, 1), (1000, 3000)], ids=["many", "long"])
def test_dropped_lines_are_counted_in_one_line(peer, pipe, start, lines, width):
    daemon = start("--log-format", "json", "--log-level", "warning", lines=lines, width=width)
    peer.plugin(NAME).allocate("a")
    dropped = int(pipe.read_until(r"dropped (\d+) log lines.*\n")[1])
    assert pipe.numbers() == list(range(lines - dropped))
    assert json.loads(pipe.text.splitlines()[-1])["level"] == "warning"
    pipe.text = ""
    peer.plugin(NAME).allocate("a")
    pipe.read_until("line 0 ")
    assert daemon.poll() is None


@pytest.mark.parametrize("blocking", [True, False])
def test_a_reader_that_lags_gets_a_whole_burst_even_at_the_exit(peer, pipe, start, blocking):
    os.set_blocking(pipe.writer, blocking)
    daemon = start(lines=5000)
    peer.plugin(NAME).allocate("a")
    daemon.terminate()
    pipe.read_until("stopping on SIGTERM")
    assert pipe.numbers() == list(range(5000))
    assert daemon.wait(20) == 0


def test_a_slow_stderr_that_is_no_file_gets_what_a_stuck_thread_logs_at_the_exit(peer, start):
    daemon = start(lines=2000, plugin="Lingering", command=[sys.executable, "-c", SLOW_STREAM])
    peer.plugin(NAME)
    daemon.terminate()
    assert daemon.communicate(timeout=20)[0].endswith("line 1999\n")
    assert daemon.returncode == 0


def test_the_error_comes_after_the_log(start):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        program = SLOW_STREAM.replace("time.sleep(0.1)", "time.sleep(0.3 * ('INFO' in text))")
        output, _ = start("--listen", address, command=[sys.executable, "-c", program]).communicate(timeout=20)
    assert re.search(r"(?s) serves .*\nhardpoint: [^\n]*already in use[^\n]*\n$", output)


def test_a_closed_stderr_does_no_harm(peer, start):
    daemon = start(lines=10, command=["sh", "-c", 'exec "$@" 2>&-', "-", *HARDPOINT])
    peer.plugin(NAME).allocate("a")
    daemon.terminate()
    assert (daemon.wait(20), daemon.stdout.read()) == (0, "")
