import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from owpa_utils.errors import OwpaError
from owpa_utils.sim.seeds import group_of, parse_seeds, stream


@pytest.mark.parametrize(
    "typed",
    [
        "0,1,4",
        " 0, 1, 4 ",
        "[0,1,4]",
        "(0, 1, 4)",
        "0 1 4",
        "0-1,4",
        "0 – 1, 4,",
        "0,1,4,1",
        [0, 1, 4],
        np.array([0, 1, 4]),
        ["0-1", 4],
    ],
)
def test_ways_of_typing_the_same_seeds(typed):
    assert parse_seeds(typed) == [0, 1, 4]


@pytest.mark.parametrize(
    "typed",
    [
        "",
        "x",
        -1,
        "-1",
        1.5,
        True,
        None,
        "5-2",
        "10,000",
        "1e3",
        "²",
        2**32,
        [],
        "0-4000000000",
        "1-2-3",
    ],
)
def test_bad_seeds_are_refused_in_one_line(typed):
    with pytest.raises(OwpaError, match=r"^(bad seed|too many)[^\n]*$"):
        parse_seeds(typed)


@given(st.lists(st.integers(0, 2**32 - 1), min_size=1, unique=True))
def test_a_list_and_its_text_agree(seeds):
    assert parse_seeds(seeds) == parse_seeds(str(seeds)) == seeds


def test_groups():
    seeds = (9_999, 10_000, 89_999, 90_000, 99_999, 100_000)
    assert [group_of(s)[0] for s in seeds] == list("uttvvu")


def test_streams_repeat_and_are_separate():
    assert stream(1, "task").random() == stream(1, "task").random()
    assert len({stream(*key).random() for key in [(1, "task"), (2, "task"), (1, "looks")]}) == 3
