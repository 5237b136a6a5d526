"""Matching video names across files."""

import pytest

from lasagne_daps.common.annotations.video_names import match_names
from lasagne_daps.common.errors import InputError


@pytest.mark.parametrize(
    ("requested", "available", "expected"),
    [
        (["a", "v_a"], ["v_a", "a"], {"a": "a", "v_a": "v_a"}),
        (["a", "B.MP4", "c"], ["v_a", "b"], {"a": "v_a", "B.MP4": "b"}),
        (["aB", "Ab"], ["v_Ab", "v_aB"], {"aB": "v_aB", "Ab": "v_Ab"}),
        (["v_abc"], ["v_v_abc"], {"v_abc": "v_v_abc"}),
        (["e\u0301"], ["é"], {"e\u0301": "é"}),
        (
            ["clips/a.mp4", "x/b", "train/c"],
            ["a", "/x/b", "test/c"],
            {"clips/a.mp4": "a", "x/b": "/x/b"},
        ),
        (["take.1"], ["take", "take.2"], {}),
        (
            ["7", "10.0", "Day 1"],
            ["007", "010", "day_01"],
            {"7": "007", "10.0": "010", "Day 1": "day_01"},
        ),
        (["1", "01", "1.05", "100"], ["01", "1", "1.5", "10"], {"1": "1", "01": "01"}),
    ],
)
def test_names_match(requested, available, expected):
    assert match_names(requested, available) == expected


@pytest.mark.parametrize(
    "name_lists",
    [
        (["a"], ["a.mp4", "a.avi"]),
        (["a.mp4", "v_a"], ["a"]),
        (["a", "A"], ["a"]),
        (["a", "a."], ["a"]),
        (["my clip", "my_clip"], ["my_clip"]),
        (["a"], ["a", "a.mp4"]),
    ],
)
def test_ambiguous_name_is_rejected(name_lists):
    with pytest.raises(InputError, match="could be"):
        match_names(*name_lists, strict=True)
