"""Duplicate suppression, and subtitles as annotations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lasagne_daps.common.annotations import read_annotations
from lasagne_daps.common.segments import compute_tiou
from lasagne_daps.common.viewing import cues
from lasagne_daps.common.viewing.cues import Cue, suppress_duplicates
from lasagne_daps.common.viewing.outputs import write_view

EVENTS = st.lists(
    st.tuples(st.integers(0, 40), st.integers(0, 20), st.sampled_from("abc")), max_size=40
)


@given(EVENTS, st.booleans())
def test_suppression_equals_the_comparison_of_all_pairs(events, has_scores):
    segments = np.array([(start, start + length) for start, length, _ in events], float)
    labels, scores = [label for *_, label in events], 0.9 ** np.arange(len(events))

    def is_duplicate(index, better):
        a, b = segments[index], segments[better]
        if labels[index] == labels[better]:
            return min(a[1], b[1]) - max(a[0], b[0]) >= min(a[1] - a[0], b[1] - b[0]) / 5
        is_simultaneous = has_scores and scores[index] >= 2 / 3 * scores[better]
        return compute_tiou(a, b) > 0.5 and not is_simultaneous

    expected = []
    for index in range(len(events)):
        if not any(is_duplicate(index, better) for better in expected):
            expected.append(index)
    assert suppress_duplicates(segments, labels, scores=scores if has_scores else None) == expected
    assert suppress_duplicates(segments, labels, 2, scores if has_scores else None) == expected[:2]


def test_simultaneous_labels_are_kept_and_a_runner_up_is_not():
    labels, scores = ["talk", "walk", "sit"], [0.44, 0.43, 0.1]
    assert suppress_duplicates(np.tile([45.6, 53.2], (3, 1)), labels, scores=scores) == [0, 1]


def test_comparisons_grow_linearly_with_the_events(monkeypatch):
    comparisons = []
    monkeypatch.setattr(cues, "max", lambda *a: comparisons.append(a) or max(a), raising=False)
    starts = 18.0 * np.random.default_rng(0).permutation(3878)
    segments = np.concatenate([np.c_[starts, starts + 5], np.c_[starts + 1, starts + 6]])
    labels = ["a"] * 3878 + ["a", "b"] * 1939
    assert suppress_duplicates(segments, labels) == list(range(3878))
    assert 3878 <= len(comparisons) <= 2 * len(segments)


@pytest.mark.parametrize("suffix", [".srt", ".vtt"])
def test_corrected_subtitles_are_read_back_with_their_labels(tmp_path, suffix):
    path = tmp_path / f"clip{suffix}"
    events = [Cue(1, 2.5, "sit down", 0.9), Cue(4, 6, "<R&D>", 0.4), Cue(4, 6, "talk, loud", 0.4)]
    write_view(path, "clip", [*events, Cue(7, 8, "fall", 0.5)], None, synthetic=True)
    # A person moves one boundary, and retypes one label without its score.
    corrected = path.read_text().replace("00:00:01", "00:00:00").replace("fall (0.50)", "stand up")
    path.write_text(corrected)
    video = read_annotations(path)["clip"]
    assert list(video.labels) == ["sit down", "<R&D>", "talk, loud", "stand up"]
    assert video.seconds().tolist() == [[0, 2.5], [4, 6], [4, 6], [7, 8]]
