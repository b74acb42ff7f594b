import pytest

from tests.kit.scenarios import CASES
from tests.kit.worlds import play_embedded


@pytest.mark.parametrize(("group", "scenario"), CASES, ids=[scenario.__name__ for _, scenario in CASES])
def test_scenario(group, scenario):
    play_embedded(group, scenario)  # Each scenario holds its own assertions.
