from tests.kit.model import Model


def test_the_lists_come_to_equal_the_truth_and_nothing_leaks(peer, serve, folder):
    model = Model(peer, serve, folder)
    for _ in range(100):
        model.step()
    assert len(model.counts) == 11
    before = model.usage()
    for _ in range(100):
        model.step(kills=False)
    assert model.usage() == before
