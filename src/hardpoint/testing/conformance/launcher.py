"""Runs as a program of its own: launcher.py ROOT [COMMAND...]

With a ROOT, the command sees that folder as /var/lib/kubelet. The launcher passes SIGTERM on, and
exits as the command does. On SIGUSR1, or when its parent dies, it kills the command.
Either way it ends every descendant first, even those that left the session.
"""

import contextlib
import ctypes
import os
import signal
import sys

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_BIND, _RECURSIVE, _PRIVATE = 0x1000, 0x4000, 0x40000
_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36
_KUBELET_ROOT = "/var/lib/kubelet"
_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int, what: str) -> None:
    if result:
        raise OSError(ctypes.get_errno(), f"{what}: {os.strerror(ctypes.get_errno())}")


def _mount(source: str, target: str, kind: str | None, flags: int) -> None:
    arguments = os.fsencode(source), os.fsencode(target), kind and kind.encode(), ctypes.c_ulong(flags), None
    _checked(_libc.mount(*arguments), f"mount on {target}")


def _unshare() -> None:
    uid, gid = os.geteuid(), os.getegid()
    if _libc.unshare(_NEW_MOUNTS):
        _checked(_libc.unshare(_NEW_USERS | _NEW_MOUNTS), "unshare")
        for name, text in (("setgroups", "deny"), ("uid_map", f"0 {uid} 1"), ("gid_map", f"0 {gid} 1")):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    _mount("none", "/", None, _RECURSIVE | _PRIVATE)


def _make_mount_point() -> None:
    """Without a trace on the host: cover the parent with a tmpfs, and put its entries back."""
    parent = os.path.dirname(_KUBELET_ROOT)
    old = f"/proc/self/fd/{os.open(parent, os.O_RDONLY | os.O_DIRECTORY)}"
    names = [name for name in os.listdir(parent) if name != os.path.basename(_KUBELET_ROOT)]
    _mount("tmpfs", parent, "tmpfs", 0)
    for name in names:
        source, target = f"{old}/{name}", f"{parent}/{name}"
        if os.path.islink(source):
            os.symlink(os.readlink(source), target)
            continue
        if os.path.isdir(source):
            os.mkdir(target)
        else:
            open(target, "x").close()
        _mount(source, target, None, _BIND | _RECURSIVE)
    os.mkdir(_KUBELET_ROOT)


def _children() -> list[int]:
    children = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                children.append(int(pid))
    return children


def _keep(command: list[str], parent: int) -> int:
    watched = {signal.SIGCHLD, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
    signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    _libc.prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # This signal also comes when only the thread that started us ends, so it is just a cue to look.
    _libc.prctl(_SET_PARENT_DEATH_SIGNAL, int(signal.SIGUSR2), 0, 0, 0)
    if os.getppid() != parent:
        return 1
    child = os.posix_spawnp(command[0], command, os.environ, setsigmask=(), setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))
    try:
        while (number := signal.sigwait(watched)) != signal.SIGUSR1 and os.getppid() == parent:
            if number == signal.SIGTERM:
                os.kill(child, number)
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == child:
                    status = os.waitstatus_to_exitcode(ended[1])
                    return status if status >= 0 else 128 - status
        return 128 + signal.SIGKILL
    finally:
        while children := _children():
            for pid in children:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def main() -> int:
    root, *command = sys.argv[1:]
    parent = os.getppid()
    try:
        if root:
            _unshare()
            if not os.path.isdir(_KUBELET_ROOT):
                _make_mount_point()
            _mount(root, _KUBELET_ROOT, None, _BIND)
        return _keep(command, parent) if command else 0
    except OSError as error:
        print(error.strerror, error.filename or "", file=sys.stderr)
        return 126


if __name__ == "__main__":
    sys.exit(main())
