"""The machine: one view of its files and devices that events keep current, and its sockets and commands.

`view.py` hears the events. `walk.py` and `sysfs.py` read, and leave a trail of what they looked at. `readings.py`
repeats a read, off the event loop, when its trail is touched. `device_tables.py` shares one reading of each of the
kernel's devices among all sources, and `device_events.py` tells it which device an event names.
"""
