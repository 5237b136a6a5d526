"""Windows, their step inputs and batches, and the decoding and NMS of their outputs."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lasagne_daps as daps
from lasagne_daps.audit.reference import daps as reference
from lasagne_daps.inference.decoding import decode_segments
from lasagne_daps.inference.nms import NonMaximumSuppression
from lasagne_daps.model.step_inputs import gather_inputs
from lasagne_daps.model.windows import Windows, generate_sliding_windows
from lasagne_daps.training.sampling import make_batches, select_training_windows

PAPER, RELEASED = daps.RECIPES["paper"], daps.RECIPES["released"]
LENGTHS = (1, 100, 496, 497, 512, 1000, 1031)


def make_frame_number_features(path, stride):
    """Write videos whose feature vectors are (1, frame number), with frames counted from 1."""
    with daps.write_features(path, stride=stride) as writer:
        for n in LENGTHS:
            frames = np.arange(0, n, stride) + 1.0
            writer.add(str(n), [np.stack([np.ones_like(frames), frames], axis=1)])
    return daps.open_features(path)


@pytest.mark.parametrize("stride", [1, 2, 8, 16])
@pytest.mark.parametrize("n", LENGTHS)
def test_steps_are_every_16th_frame_and_cover_the_video_at_any_stride(tmp_path, stride, n):
    features = make_frame_number_features(tmp_path / "f.hdf5", stride)
    (windows,) = generate_sliding_windows(features, str(n), PAPER)
    table, index = gather_inputs(features, [windows], PAPER)
    frames = windows.starts[:, None] + 16 * np.arange(32)
    np.testing.assert_array_equal(table[index][:, :, 1], np.where(frames < n, frames + 1, 0))
    assert set(frames[frames < n]) == set(range(0, n, 16))
    assert len(table) == len(np.unique(frames))


def test_coarse_features_are_repeated_and_larger_scales_are_averaged(tmp_path):
    coarse, fine = (
        make_frame_number_features(tmp_path / "a.hdf5", 32),
        make_frame_number_features(tmp_path / "b.hdf5", 8),
    )
    table, index = gather_inputs(coarse, [Windows("1031", np.array([0]))], PAPER)
    assert table[index[0, :4], 1].tolist() == [1, 1, 33, 33]
    table, index = gather_inputs(
        fine, [Windows("1031", np.array([0]), 2), Windows("100", np.array([0]))], PAPER
    )
    assert table[index[:, :2], 1].tolist() == [[9, 41], [1, 17]]


def test_similarities_are_cosines_with_earlier_and_later_steps(tmp_path):
    features = make_frame_number_features(tmp_path / "f.hdf5", 8)
    table, index = gather_inputs(
        features, [Windows("1000", np.array([0]))], PAPER.override("similarity_lags=1")
    )
    cosine = (1 + 17) / np.hypot(1, 1) / np.hypot(1, 17)
    np.testing.assert_allclose(table[index[0, 0]], [1, 1, -1, 2 * cosine - 1], rtol=1e-6)


def test_balanced_windows_sample_each_overlap_bin_about_equally(tmp_path):
    with daps.write_features(tmp_path / "f.hdf5", stride=16) as writer:
        writer.add("v", [np.ones((2000, 1))])
    actions = {"v": np.array([[1000, 1400], [9000, 9150]])}
    (windows,) = select_training_windows(daps.open_features(tmp_path / "f.hdf5"), actions, RELEASED)

    def count_per_bin(starts):
        overlaps = np.clip(
            np.minimum(starts[:, None] + 512, actions["v"][:, 1])
            - np.maximum(starts[:, None], actions["v"][:, 0]),
            0,
            None,
        )
        summed = (overlaps / (512 + np.diff(actions["v"]).T - overlaps)).sum(axis=1)
        return np.histogram(summed, [0, 0.05, 0.15, 0.4, 9])[0]

    available, sampled = count_per_bin(np.arange(32000 - 511)), count_per_bin(windows.starts)
    assert (sampled >= available.min()).all()
    assert (sampled <= np.minimum(available, available.min() + available.std())).all()
    assert len(set(windows.starts % 16)) == 16


@given(st.lists(st.integers(1, 40), min_size=1, max_size=5), st.integers(1, 20), st.integers(1, 9))
def test_epoch_contains_every_window_once(sizes, batch, run_length):
    windows = [Windows(str(i), 16 * np.arange(n)) for i, n in enumerate(sizes)]
    batches = make_batches(
        windows, daps.Settings(batch=batch, run_length=run_length), np.random.default_rng(0)
    )
    seen = Counter((w.video, start) for part in batches for w in part for start in w.starts)
    assert seen == Counter((w.video, start) for w in windows for start in w.starts)
    assert all(sum(len(w.starts) for w in part) == batch for part in batches[:-1])


def test_clamped_decoding_stays_in_the_video():
    location = np.array([[0.5, 0.25, 0.0, 0.5, 1.0, 0.5]], np.float32)
    segments = decode_segments(location, [Windows("v", np.array([64]))], [600], PAPER)
    assert segments.tolist() == [[[256, 383], [0, 191], [448, 599]]]


def apply_nms(segments, scores, settings):
    (actual,) = NonMaximumSuppression(PAPER.override(settings))(
        np.array(segments), np.array(scores), [len(scores)]
    )
    return actual


@given(st.integers(0, 999), st.integers(0, 60), st.sampled_from([0, 0.3, 0.5, 0.7, 1]))
def test_nms_matches_the_all_pairs_reference(seed, n, threshold):
    rng = np.random.default_rng(seed)
    first, scores = rng.integers(-20, 200, n), rng.permutation(n) / 64
    segments = np.stack([first, first + rng.integers(1, 90, n)], axis=1)
    expected = reference.apply_nms(segments, scores, threshold)
    actual = apply_nms(segments, scores, {"nms": threshold})
    assert (actual[0].tolist(), actual[1].tolist()) == (
        segments[expected].tolist(),
        scores[expected].tolist(),
    )


@given(st.integers(0, 999), st.lists(st.integers(0, 40), max_size=4), st.sampled_from([0, 0.5]))
def test_nms_kernel_matches_numpy_in_each_group(seed, sizes, sigma):
    rng, n = np.random.default_rng(seed), sum(sizes)
    segments, scores = np.cumsum(rng.integers(1, 90, (n, 2)), axis=1), rng.random(n)
    fused, stock = (
        NonMaximumSuppression(PAPER.override(f"soft_nms={sigma} min_score=0.1 engine={engine}"))(
            segments, scores, sizes
        )
        for engine in ("fused", "stock")
    )
    for actual, expected in zip(fused, stock, strict=True):
        np.testing.assert_array_equal(actual[0], expected[0])
        np.testing.assert_allclose(actual[1], expected[1])


def test_soft_nms_decays_overlapping_scores_and_reorders():
    segments, scores = (
        [[0, 99], [0, 49], [200, 299], [0, 94], [400, 410]],
        [0.9, 0.8, 0.6, 0.85, 0.05],
    )
    kept, decayed = apply_nms(segments, scores, "nms=0.9 soft_nms=0.5 min_score=0.1")
    assert kept.tolist() == [[0, 99], [200, 299], [0, 49]]
    np.testing.assert_allclose(decayed, [0.9, 0.6, 0.8 * np.exp(-0.25 / 0.5)], rtol=1e-6)


@pytest.mark.parametrize("stride", [1, 3, 8, 16, 30])
def test_windows_between_feature_vectors_read_the_nearest(tmp_path, stride):
    features, starts = make_frame_number_features(tmp_path / "f.hdf5", stride), np.arange(40)
    table, index = gather_inputs(features, [Windows("1031", starts)], PAPER)
    indices = (starts[:, None] + 16 * np.arange(32) + min(stride, 16) // 2) // stride
    np.testing.assert_array_equal(table[index][:, :, 1], indices * stride + 1)
