"""`hardpoint check`: any device plugin against the kubelet's contract.

The plugin runs as a process of its own, and is judged only by what a kubelet could see. Start reading at suite.py,
which has the order of the steps, and rules.py, which has what they demand.
"""
