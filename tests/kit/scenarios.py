"""What a kubelet does, told once and played on both the embedded one and the real one.

Wherever the real kubelet would pick at random, the plugin's preference decides.
"""

from collections import defaultdict

from tests.kit.grpcio_plugin import device, lowest, refuse
from tests.kit.waiting import eventually
from tests.kit.worlds import RUNNING

UNEXPECTED, AFFINITY = "UnexpectedAdmissionError", "TopologyAffinityError"
SCENARIOS = defaultdict(list)
"""By (policy, scope, whether it needs the kubelet to itself). The machine has two NUMA nodes."""


def scenario(policy="none", scope="container", alone=False, retried=False):
    def add(function):
        function.retried = retried
        SCENARIOS[policy, scope, alone].append(function)
        return function

    return add


def two_by_two():
    return [device("a", 0), device("b", 0), device("c", 1), device("d", 1)]


def ids(world):
    return [env.get("T_IDS") for env in world.details.values()]


@scenario()
def a_device_is_held_until_its_pod_goes(w):
    w.plugin(["a"])
    assert w.admit(1) == RUNNING
    first = w.last
    assert w.admit(1) == UNEXPECTED
    w.delete(first)
    assert w.admit(1) == RUNNING


@scenario()
def too_many_devices(w):
    w.plugin(["a", "b", device("c", health="Unhealthy")])
    assert w.admit(3) == UNEXPECTED
    assert "Requested: 3, Available: 2" in w.details


@scenario()
def any_other_health_is_unhealthy(w):
    w.plugin([device("a", health="healthy")])
    assert w.admit(1) == UNEXPECTED
    assert w.admit(0) == UNEXPECTED


@scenario()
def a_limit_of_zero_calls_nothing(w):
    plugin = w.plugin(["a"], pre_start=list)
    assert w.admit(0) == RUNNING
    assert plugin.calls == []


@scenario()
def an_unknown_resource_is_ignored(w):
    assert w.admit(1) == RUNNING
    assert ids(w) == [None]


@scenario()
def containers_get_different_devices(w):
    w.plugin(list("abc"), prefer=lowest)
    assert w.admit(1, 2) == RUNNING
    assert ids(w) == ["a", "b,c"]


@scenario()
def a_second_container_fails_the_whole_pod(w):
    w.plugin(list("ab"), prefer=lowest)
    assert w.admit(1, 2) == UNEXPECTED
    assert w.admit(2) == RUNNING


@scenario()
def init_devices_are_reused(w):
    w.plugin(list("abc"), prefer=lowest)
    assert w.admit(("init", 1), ("init", 1), 2) == RUNNING
    assert ids(w) == ["a", "a", "a,b"]


@scenario()
def an_init_container_keeps_its_device_from_others(w):
    w.plugin(["a"])
    assert w.admit(("init", 1), {}) == RUNNING
    assert w.admit(1) == UNEXPECTED


@scenario()
def sidecars_keep_their_devices(w):
    w.plugin([device("a", 0, 1), "b", "c"], prefer=lowest)
    assert w.admit(("init", 1), ("sidecar", 1), 1) == RUNNING
    assert ids(w) == ["a", "a", "b"]
    assert w.held(w.last) == {"c1": [(["a"], [0]), (["a"], [1])], "c2": [(["b"], [])]}


@scenario()
def variables_merge_and_the_pods_own_win(w):
    w.plugin(["a"], allocate=lambda ids: {"envs": {"T_X": "x", "T_OWN": "plugin"}})
    w.plugin(["b"], "y", allocate=lambda ids: {"envs": {"T_Y": "y"}})
    assert w.admit({"x": 1, "y": 1}, env=[{"name": "T_OWN", "value": "pod"}]) == RUNNING
    assert w.details == {"c0": {"T_X": "x", "T_Y": "y", "T_OWN": "pod"}}


@scenario()
def health_changes_evict_nothing(w):
    plugin = w.plugin(["a", "b"], prefer=lowest)
    assert w.admit(1) == RUNNING
    plugin.set([device("a", health="Unhealthy"), device("b", health="Unhealthy")])
    w.offers(2, 0)
    assert w.verdict(w.last) == RUNNING
    assert w.admit(1) == UNEXPECTED
    plugin.set(["b"])
    w.offers(1, 1)
    assert w.admit(1) == RUNNING


@scenario()
def ids_are_not_validated(w):
    w.plugin(["x" * 100, "x" * 100, "é /", device("é /", health="Unhealthy")])
    w.offers(3, 2)
    assert w.admit(2) == RUNNING


@scenario()
def a_short_or_unknown_preference_is_filled_up(w):
    w.plugin(["a", "b"], prefer=lambda *asked: ["nonsense", "b"])
    assert w.admit(2) == RUNNING


@scenario()
def a_preference_is_followed(w):
    w.plugin(list("abcd"), prefer=lambda *asked: ["d", "zzz", "b"])
    assert w.admit(2) == RUNNING
    assert ids(w) == ["b,d"]


@scenario()
def a_failed_preference_rejects_the_pod(w):
    w.plugin(["a"], prefer=refuse)
    assert w.admit(1) == UNEXPECTED
    assert "GetPreferredAllocation rpc failed" in w.details


@scenario()
def a_failed_allocation_frees_its_device(w):
    plugin = w.plugin(["a"], allocate=refuse)
    assert w.admit(1) == UNEXPECTED
    assert "code = NotFound desc = out of order" in w.details
    plugin.allocate = lambda ids: {}
    assert w.admit(1) == RUNNING


@scenario(alone=True)
def an_empty_answer_leaks_its_device(w):
    plugin = w.plugin(["a"], allocate=lambda ids: None)
    assert w.admit(1) == UNEXPECTED
    plugin.allocate = lambda ids: {}
    assert w.admit(1) == UNEXPECTED


@scenario()
def pre_start_runs_for_each_container(w):
    plugin = w.plugin(["a"], pre_start=list)
    assert w.admit(("init", 1), 1) == RUNNING
    assert [call[0] for call in plugin.calls] == ["Allocate", "Allocate", "PreStart", "PreStart"]


@scenario(retried=True)
def a_failed_pre_start_holds_the_container_back(w):
    w.plugin(["a"], pre_start=refuse)
    assert w.admit(1) == "CreateContainerConfigError"


@scenario()
def options_in_the_registration_are_ignored(w):
    plugin = w.unregistered(["a"])
    assert plugin.register(options={"pre_start_required": True, "get_preferred_allocation_available": True}) is None
    w.offers(1, 1)
    assert w.admit(1) == RUNNING
    assert plugin.calls == [("Allocate", ["a"])]


@scenario()
def bad_registrations_are_refused(w):
    plugin = w.unregistered(["a"])
    w.refusal(plugin.register(version="v1alpha"), "is not supported by kubelet")
    for name in ("plain", "kubernetes.io/x", "requests.a/x", "UPPER.example/x", "a" * 245 + "/x", "a/" + "x" * 64):
        w.refusal(plugin.register(resource_name=name), f'the ResourceName "{name}" is invalid')


@scenario()
def a_plugin_without_options_is_refused(w):
    plugin = w.unregistered(["a"])
    plugin.stop()
    plugin.handlers = dict
    w.refusal(plugin.serve().register(), "failed to get device plugin options")


@scenario()
def an_ended_stream_makes_all_unhealthy(w):
    plugin = w.plugin(["a", "b"])
    plugin.set(None)
    w.offers(2, 0)
    assert w.admit(1) == UNEXPECTED
    w.plugin(["a"])
    assert w.admit(1) == RUNNING


@scenario()
def a_list_over_4_mib_ends_the_stream(w):
    plugin = w.plugin(["a"])
    plugin.set(["x" * 1024 * 1024 + str(n) for n in range(4)])
    w.offers(1, 0)


@scenario()
def an_old_plugins_exit_drops_its_successor(w):
    old = w.plugin(["a"])
    new = w.plugin(["a", "b"])
    old.set(["a", "b", "c"])
    w.offers(3, 3)
    old.stop()
    w.offers(3, 0)
    eventually(lambda: new.streams == 0)


@scenario()
def a_failed_registration_hides_the_live_plugins_death(w):
    live = w.plugin(["a"])
    broken = w.unregistered(["a"])
    broken.stop()
    broken.handlers = dict
    assert broken.serve().register()
    live.stop()
    assert w.admit(1) == UNEXPECTED
    assert "code = Unavailable" in w.details or "code = Canceled" in w.details
    w.transcript.pop()  # The rest of the message is the gRPC library's own.
    w.offers(1, 1)


@scenario(alone=True)
def a_restart_keeps_records_and_a_prompt_plugins_pods(w):
    plugin = w.plugin(["a", "b"], prefer=lowest)
    assert w.admit(("init", 1), 1) == RUNNING
    w.restart(plugin)
    assert w.verdict(w.last) == RUNNING
    w.offers(2, 2)
    assert w.admit(2) == UNEXPECTED


@scenario(alone=True)
def a_restart_without_the_plugin_kills_only_pods_with_init_devices(w):
    w.plugin(["a", "b"], prefer=lowest)
    assert w.admit(1) == RUNNING
    plain = w.last
    assert w.admit(("init", 1), 1) == RUNNING
    w.restart()
    eventually(lambda: w.state(w.last)[0] != RUNNING, 40)
    assert (w.verdict(plain), w.verdict(w.last)) == (RUNNING, UNEXPECTED)
    w.offers(0, 0)


@scenario(alone=True)
def a_damaged_checkpoint_leaves_stale_counts(w):
    plugin = w.plugin(["a", "b"], prefer=lowest)
    assert w.admit(1) == RUNNING
    plugin.stop()
    w.offers(2, 0)
    w.restart(while_stopped=lambda: (w.plugin_dir / "kubelet_internal_checkpoint").write_text("{"))
    assert w.verdict(w.last) == RUNNING
    w.offers(2, 2)
    assert w.admit(1) == RUNNING
    assert ids(w) == [None]


@scenario(alone=True)
def a_lost_checkpoint_kills_pods_of_a_resource_at_zero(w):
    plugin = w.plugin(["a"])
    assert w.admit(1) == RUNNING
    plugin.stop()
    w.offers(1, 0)
    w.restart()
    w.offers(0, 0)
    w.restart(while_stopped=(w.plugin_dir / "kubelet_internal_checkpoint").unlink)
    eventually(lambda: w.state(w.last)[0] != RUNNING, 40)
    assert w.verdict(w.last) == f"OutOf{w.resource()}"


@scenario("single-numa-node")
def one_node_must_hold_all_devices(w):
    w.plugin(two_by_two(), prefer=lowest)
    assert w.admit(3) == AFFINITY
    assert w.admit(1, 2) == RUNNING
    assert ids(w) == ["a", "c,d"]


@scenario("single-numa-node")
def two_resources_must_share_a_node(w):
    w.plugin([device("a", 0), device("b", 1)])
    w.plugin([device("c", 1)], "y", allocate=lambda ids: {})
    w.plugin([device("d", 0)], "z", allocate=lambda ids: {})
    assert w.admit({"y": 1, "z": 1}) == AFFINITY
    assert w.admit({"x": 1, "y": 1}) == RUNNING
    assert ids(w) == ["b"]


@scenario("single-numa-node")
def missing_nodes_and_mixed_lists_never_count(w):
    w.plugin([device("a", 7)])
    w.plugin([device("a", 0), "b"], "y")
    w.plugin(["a"], "z")
    assert (w.admit(1), w.admit({"y": 2}), w.admit({"z": 1})) == (AFFINITY, AFFINITY, RUNNING)


@scenario("single-numa-node")
def a_reused_device_pins_the_node(w):
    w.plugin([device("a", 0), device("c", 1), device("d", 1)], prefer=lowest)
    assert w.admit(("init", 1), 2) == AFFINITY


@scenario("single-numa-node", "pod")
def the_whole_pod_must_fit_one_node(w):
    w.plugin(two_by_two(), prefer=lowest)
    assert w.admit(1, 2) == AFFINITY
    assert w.admit(("sidecar", 1), ("init", 2), {}) == AFFINITY
    assert w.admit(("init", 2), 2) == RUNNING


@scenario("single-numa-node", "pod")
def pod_scope_looks_ahead(w):
    w.plugin([device("a", 0), device("c", 1), device("d", 1)], prefer=lowest)
    assert w.admit(("init", 1), 2) == RUNNING
    assert ids(w) == ["c", "c,d"]


@scenario("restricted")
def two_nodes_are_fine_only_if_one_never_could_do(w):
    w.plugin(two_by_two(), prefer=lowest)
    assert w.admit(3) == RUNNING
    w.plugin([device("a", 0), device("b", 0, health="Unhealthy"), device("c", 1)], "y")
    assert w.admit({"y": 2}) == AFFINITY


@scenario("restricted")
def preferred_masks_must_be_equal(w):
    w.plugin(two_by_two())
    w.plugin([device("e", 0)], "y")
    assert w.admit({"x": 3, "y": 1}) == AFFINITY


@scenario("best-effort")
def best_effort_aligns_and_admits_anyway(w):
    w.plugin([device("a", 0), device("c", 1), device("d", 1), "z"], prefer=lowest)
    assert w.admit(2) == RUNNING
    assert ids(w) == ["c,d"]
    assert w.admit(2) == RUNNING
    assert w.admit(1) == UNEXPECTED


@scenario("best-effort")
def conflicting_hints_fall_back(w):
    w.plugin([device("a", 0), device("b", 0), device("c", 1)], prefer=lowest)
    w.plugin([device("d", 1)], "y", allocate=lambda ids: {})
    assert w.admit({"x": 2, "y": 1}) == RUNNING


CASES = [(group, function) for group, functions in SCENARIOS.items() for function in functions]
