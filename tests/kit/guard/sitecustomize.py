"""Python imports this at its start when the folder is on PYTHONPATH."""

import runtime_guard

runtime_guard.install()
