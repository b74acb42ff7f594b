"""The kubelet's device manager, without a cluster. It knows nothing of the plugin side.

`hardpoint try`, `kubelet`, `check` and the pytest fixture all run it. Start reading at node.py. It follows the real
kubelet, in its messages and in its faults too, so that what passes here passes on a node.
"""
