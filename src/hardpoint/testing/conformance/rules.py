"""The rules, in the order of the report. Their names are public, and stay.

Each says what it demands, what happens on a cluster if it is broken, and how to mend the plugin. A broken MUST fails
the check. A broken SHOULD is a warning, unless the check is strict.
"""

from typing import Literal, NamedTuple

Level = Literal["MUST", "SHOULD"]


class Rule(NamedTuple):
    level: Level
    demand: str
    consequence: str
    remedy: str


_NEVER_OFFERED = "The node never offers the resource, and its pods stay Pending."
_POD_FAILS = "The pod fails for good, with UnexpectedAdmissionError."
_PENDING = "The resource stays at 0, and its pods stay Pending until someone restarts the plugin."

RULES: dict[str, Rule] = {
    "registers": Rule(
        "MUST",
        "Calls Register on kubelet.sock",
        _NEVER_OFFERED,
        "Serve in /var/lib/kubelet/device-plugins, then call Register on kubelet.sock there.",
    ),
    "registration-valid": Rule(
        "MUST",
        "Registers v1beta1 and a valid resource name",
        _NEVER_OFFERED,
        "Send the version v1beta1 and a name such as vendor.example/card.",
    ),
    "endpoint-name": Rule(
        "MUST",
        "Registers a bare socket file name",
        _NEVER_OFFERED,
        "Send only the file's name; the kubelet puts its own folder in front.",
    ),
    "serves-first": Rule(
        "MUST",
        "Serves before it registers",
        "The kubelet dials back inside Register, which stalls or fails.",
        "Start the gRPC server first, and keep it answering while Register is pending.",
    ),
    "options": Rule(
        "MUST",
        "Answers GetDevicePluginOptions",
        _NEVER_OFFERED,
        "Implement GetDevicePluginOptions; an empty answer will do.",
    ),
    "options-agree": Rule(
        "SHOULD",
        "Registers the options that it later answers",
        "The kubelet ignores the options in Register, so calls that you expect never come.",
        "Use one value for both, or leave the options out of Register.",
    ),
    "list-sent": Rule(
        "MUST",
        "Sends its list as soon as a stream opens",
        _NEVER_OFFERED,
        "Send the full list first thing in ListAndWatch, even an empty one.",
    ),
    "list-size": Rule(
        "MUST",
        "Keeps each list under 4 MiB",
        "The kubelet ends the stream, and marks every device unhealthy.",
        "Offer larger units, or use shorter IDs.",
    ),
    "stream-open": Rule(
        "MUST",
        "Keeps the stream open",
        "The kubelet marks every device unhealthy, and never reconnects.",
        "Do not return from ListAndWatch until the plugin stops.",
    ),
    "ids-unique": Rule(
        "MUST",
        "Lists each ID once",
        "Repeats collapse, so the node offers fewer devices than it has.",
        "Give each device, and each copy of a shared one, its own ID.",
    ),
    "ids-short": Rule(
        "SHOULD",
        "Keeps IDs to 1 to 63 characters",
        "The API documents this limit, and a kubelet may enforce it.",
        "Shorten long IDs with a hash.",
    ),
    "health-values": Rule(
        "MUST",
        "Reports Healthy or Unhealthy",
        "Any other text counts as unhealthy, so no pod gets the device.",
        "Send exactly `Healthy` or `Unhealthy`.",
    ),
    "numa-nodes": Rule(
        "MUST",
        "Gives no negative NUMA node, and nodes for all devices or none",
        "Strict topology policies reject pods with TopologyAffinityError.",
        "Leave the topology out where sysfs says -1, and then for every device of the resource.",
    ),
    "lists-on-change": Rule(
        "SHOULD",
        "Sends no unchanged list",
        "The kubelet writes its checkpoint to disk for every list.",
        "Compare with the last list before you send.",
    ),
    "allocate-one": Rule(
        "MUST",
        "Allocates a healthy device",
        _POD_FAILS,
        "Return one container response, and fail only if the device is unusable.",
    ),
    "allocate-many": Rule(
        "MUST", "Allocates several devices to a container", _POD_FAILS, "Handle any number of IDs in a request."
    ),
    "allocate-containers": Rule(
        "MUST",
        "Answers each container of a request",
        "Containers go without their devices.",
        "Return one response for each container request, in order.",
    ),
    "allocate-repeated": Rule(
        "MUST",
        "Allocates the same ID again",
        "Pods with init containers fail, and so does every pod that takes over from another.",
        "Keep no accounts of your own: the kubelet never reports a release.",
    ),
    "allocate-concurrent": Rule(
        "MUST", "Answers calls that overlap", _POD_FAILS, "Guard shared state with a lock instead of refusing."
    ),
    "allocate-unknown": Rule(
        "SHOULD",
        "Refuses an unknown ID",
        "A pod starts without the device that it asked for.",
        "Return an error that names the ID.",
    ),
    "answers-valid": Rule(
        "MUST",
        "Answers with absolute paths, permissions of rwm, and valid names",
        "The runtime cannot create the container, and the answer is replayed for the pod's life.",
        "Use absolute paths, letters of `rwm`, and CDI names like vendor/class=name.",
    ),
    "answers-promptly": Rule(
        "MUST",
        "Answers Allocate and GetPreferredAllocation in bounded time",
        "The kubelet sets no deadline, and admits no pod at all while it waits.",
        "Put a deadline on whatever these calls wait for.",
    ),
    "stays-up": Rule(
        "MUST",
        "Survives every call",
        "One pod's request takes the resource away from all others.",
        "Turn the fault in the plugin's output into an error for that call.",
    ),
    "preferred-answers": Rule(
        "MUST",
        "Never fails a GetPreferredAllocation that it announced",
        _POD_FAILS,
        "Implement it or stop announcing it; an empty answer is always safe.",
    ),
    "preferred-valid": Rule(
        "SHOULD",
        "Prefers the right number of available IDs, with those that it must include",
        "The kubelet fills or cuts the answer at random.",
        "Start from must_include, and add available IDs up to allocation_size.",
    ),
    "pre-start": Rule(
        "MUST",
        "Finishes a PreStartContainer that it announced within 30 s, each time",
        "The container stays in CreateContainerConfigError.",
        "Make it quick and idempotent: it runs at every start.",
    ),
    "kubelet-restart": Rule(
        "MUST",
        "Returns after a kubelet restart",
        _PENDING,
        "Watch the folder for a new kubelet.sock; then bind a new socket and register again.",
    ),
    "kubelet-restart-fast": Rule(
        "SHOULD",
        "Returns within 0.9 s, before the kubelet admits its pods again",
        "A kubelet restart kills each running pod whose init container used a device.",
        "React to inotify instead of a timer, and do not pause or exit before you register.",
    ),
    "lost-stream": Rule(
        "MUST",
        "Registers again when its stream ends",
        "In an upgrade that overlaps, the old instance's exit disconnects the new one. " + _PENDING,
        "Register again whenever ListAndWatch ends, even if all sockets are still there.",
    ),
    "one-stream": Rule(
        "MUST",
        "Ends its old stream before it registers again",
        "Both streams overwrite the list, and the old one's end disconnects the new.",
        "Stop the old server first.",
    ),
    "fresh-socket": Rule(
        "SHOULD",
        "Uses a new socket name for each registration",
        "Kubelets after 1.36 refuse a path that is still connected.",
        "Put a random part into the socket's name.",
    ),
    "stale-socket": Rule(
        "MUST",
        "Starts again after being killed",
        "After one crash the plugin never comes back.",
        "Remove your own dead socket before you bind, or use a new name.",
    ),
    "ids-stable": Rule(
        "MUST",
        "Lists the same IDs after its own restart",
        "The checkpoint holds the old IDs: devices are handed out twice, and pods fail after a reboot.",
        "Derive IDs from the hardware, such as a serial number or an address.",
    ),
    "late-kubelet": Rule(
        "MUST",
        "Registers with a kubelet that starts after it",
        _PENDING,
        "Keep trying until kubelet.sock answers, or exit so that the pod is restarted.",
    ),
    "sigterm": Rule(
        "SHOULD",
        "Exits on SIGTERM",
        "Each upgrade waits out the pod's grace period, node by node.",
        "Handle SIGTERM: stop the server, and exit.",
    ),
    "removes-socket": Rule(
        "SHOULD",
        "Removes its socket at exit",
        "Dead sockets pile up until the kubelet restarts.",
        "Unlink the socket when you handle SIGTERM.",
    ),
    "spares-others": Rule(
        "MUST",
        "Leaves kubelet.sock, the checkpoint and others' sockets alone",
        "Other plugins lose their registration, or running pods their records.",
        "Delete only sockets that are yours and dead.",
    ),
    "no-state-in-folder": Rule(
        "SHOULD",
        "Keeps no files in the plugin folder",
        "Kubelets up to 1.32 delete them at every start.",
        "Keep state in a folder of your own.",
    ),
}
