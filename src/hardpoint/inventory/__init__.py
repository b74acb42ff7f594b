"""One resource's live list of devices, and the answers to requests for them.

Start with `inventory.py`. It calls the plugin through `runner.py`, and passes each scan through `pipeline.py`, which
asks `health.py` for verdicts. `responder.py` answers the fronts' requests, and `log_lines.py` words the changes.
"""
