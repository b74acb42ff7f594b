import time


def eventually(probe, timeout=15, seen=None):
    """The probe's first true result."""
    deadline = time.monotonic() + timeout
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise AssertionError(f"still {result!r} after {timeout} s" + (f"; saw {seen()}" if seen else ""))
        time.sleep(0.005 if timeout <= 15 else 0.05)
    return result
