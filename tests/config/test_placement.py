import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

FAKE = "[{id: a, numaNodes: 0}, {id: b, numaNodes: 0}, {id: c, numaNodes: 1}]"
ALL = [f"{device}{slot}" for device in "abc" for slot in ("", "::1", "::2")]
STRATEGIES = ("spread", "pack", "numa")


@pytest.fixture
def clients(peer, serve):
    serve("resources:\n" + "".join(f"  lab.example/{s}: {{fake: {FAKE}, slots: 3, prefer: {s}}}\n" for s in STRATEGIES))
    return {strategy: peer.plugin(f"lab.example/{strategy}") for strategy in STRATEGIES}


def test_strategies(clients):
    def devices(strategy, size, must=(), busy=()):
        return "".join(
            sorted(id[0] for id in clients[strategy].prefer([id for id in ALL if id not in busy], size, must))
        )

    assert devices("spread", 3) == "abc"
    assert devices("spread", 1, busy=["a", "c"]) == "b"
    assert devices("pack", 3) == "aaa"
    assert devices("pack", 2, busy=["c"]) == "cc"
    assert devices("pack", 3, busy=["a", "c"]) == "bbb"
    assert devices("pack", 4, must=["c::2"], busy=["b", "b::1"]) == "bccc"
    assert devices("numa", 4) == "aabb"
    assert devices("numa", 2) == "cc"
    assert devices("numa", 2, must=["a"]) == "ab"


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.permutations(ALL), st.lists(st.integers(0, len(ALL)), min_size=3, max_size=3).map(sorted))
def test_an_answer_is_always_valid(clients, ids, sizes):
    must, size, available = ids[: sizes[0]], sizes[1], ids[: sizes[2]]
    for client in clients.values():
        answer = client.prefer(available, size, must)
        assert len(answer) == len(set(answer)) == size
        assert set(must) <= set(answer) <= set(available)
