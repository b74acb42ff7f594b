"""Device files that only one pod may have, without root: each is a pseudo-terminal behind links."""

import os


class Sticks:
    """Each stick has two names under `dev`, as udev gives it: `by-id/NAME` and `ttyNAME`."""

    def __init__(self, dev):
        self._dev = dev
        self._descriptors = {}
        (dev / "by-id").mkdir()

    def plug(self, *names):
        for name in names:
            self._descriptors[name] = os.openpty()
            (self._dev / f"tty{name}").symlink_to(os.ttyname(self._descriptors[name][1]))
            (self._dev / "by-id" / name).symlink_to(f"../tty{name}")

    def plug_with_numbers_of_their_own(self, *names):
        """The kernel gives out the lowest free number, and its inode with it, so other tests would reuse a low one."""
        lower = [descriptor for _ in range(64) for descriptor in os.openpty()]
        self.plug(*names)
        for descriptor in lower:
            os.close(descriptor)

    def unplug(self, name):
        (self._dev / "by-id" / name).unlink()
        (self._dev / f"tty{name}").unlink()
        for descriptor in self._descriptors.pop(name):
            os.close(descriptor)

    def plugged(self):
        return sorted(self._descriptors)

    def given_to(self, container):
        return [os.path.basename(host_path).removeprefix("tty") for host_path, _, _ in container.nodes]
