"""The segment classifier, its candidates and box voting."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from lasagne_daps.common.features import make_array_features
from lasagne_daps.common.runtime.cpu import threads
from lasagne_daps.common.segments import compute_tiou
from lasagne_daps.detection.assessment import split_clip
from lasagne_daps.detection.classifier import OrderedClassifier, make_sliding_windows
from lasagne_daps.detection.classifier_training import estimate_context, fit_classifier
from lasagne_daps.detection.labels import Clip
from lasagne_daps.detection.postprocessing import vote_boundaries
from lasagne_daps.detection.softmax_regression import fit_softmax

NO_SEGMENTS = np.zeros((0, 2), int)


def make_clip(video, classes):
    """Return a clip with an action of 6 steps in every 12 steps of 16 frames."""
    segments = 16 * np.add.outer(12 * np.arange(len(classes)), [3, 9])
    return Clip(video, 0, 16 * 12 * len(classes), segments, np.array(classes), NO_SEGMENTS)


def make_features(clips, patterns):
    """Return noise, plus in column 0 the 12 steps of each action's class."""
    rng, arrays = np.random.default_rng(0), {}
    for clip in clips:
        arrays[clip.video] = 0.2 * rng.standard_normal((clip.end // 16, 4))
        arrays[clip.video][:, 0] += np.array(patterns)[clip.classes].ravel()
    return make_array_features(arrays, 16)


@pytest.mark.parametrize(
    "pattern",
    [[0, 0, 0, 1, 1, 2, 2, 3, 3, 0, 0, 0], [2, 2, 2, 1, 1, 1, 1, 1, 1, 0, 0, 0]],
    ids=["order inside", "surroundings"],
)
def test_an_action_is_distinguished_from_its_reverse(pattern):
    training, test = make_clip("a", [0, 1, 1, 0]), make_clip("b", [1, 0, 0, 1, 0, 1, 1, 1, 0, 0])
    features = make_features([training, test], [pattern, pattern[::-1]])
    weights = fit_classifier(features, [training], 2, 16, seed=0).to_weights()
    classifier = OrderedClassifier.from_weights(weights, 4, 2, "model.npz")
    predicted = classifier.predict_classes(features, "b", test.segments)
    np.testing.assert_array_equal(predicted, test.classes)
    segments = test.segments[2] + np.array([[0, 0], [-48, -48], [0, -48], [0, 64]])
    _, scores = classifier.score_candidates(features, "b", segments, np.ones(4))
    assert scores[0, 0] > 1.2 * scores[1:].max()


def test_unlabeled_actions_are_not_trained_on_as_background():
    clip = make_clip("a", [0] * 12)
    features = make_features([clip], [[0, 0, 0, 1, 1, 1, 1, 1, 1, 0, 0, 0]])
    partly_labeled = clip._replace(segments=clip.segments[:1], classes=clip.classes[:1])
    scores = [
        fit_classifier(features, [partly_labeled._replace(ignored=ignored)], 1, 16, seed=0)
        .score_candidates(features, "a", clip.segments[1:], np.ones(11))[1]
        .mean()
        for ignored in (NO_SEGMENTS, clip.segments[1:])
    ]
    assert scores[1] > 1.1 * scores[0]


def test_both_labels_of_an_action_are_learned():
    clip = make_clip("a", [0] * 4)
    features = make_features([clip], [[0, 0, 0, 1, 1, 1, 1, 1, 1, 0, 0, 0]])
    labeled_twice = clip._replace(segments=clip.segments.repeat(2, 0), classes=np.tile([0, 1], 4))
    classifier = fit_classifier(features, [labeled_twice], 2, 16, seed=0)
    _, scores = classifier.score_candidates(features, "a", clip.segments, np.ones(4))
    assert scores.min() > 0.35


def make_soft_examples(n_classes):
    """Return examples for several blocks, and their targets. Class 0 has no examples."""
    rng = np.random.default_rng(n_classes)
    x = rng.normal(1, size=(1300, 5)).astype(np.float32)
    targets = softmax(x @ rng.standard_normal((5, n_classes)), axis=1) * rng.random((len(x), 1))
    return x, np.pad(targets, [(0, 0), (1, 0)])


@pytest.mark.parametrize("n_classes", [2, 4])
def test_softmax_regression_matches_scikit_learn(n_classes):
    x, targets = make_soft_examples(n_classes)
    rows, classes = np.nonzero(targets)
    reference = LogisticRegression(C=1 / (0.05 * targets.sum()), tol=1e-8)
    reference.fit(x[rows].astype(float), classes, targets[rows, classes])
    W, b = fit_softmax(x.copy(), targets, 0.05)
    expected = np.pad(reference.predict_proba(x.astype(float)), [(0, 0), (1, 0)])
    np.testing.assert_allclose(softmax(x @ W + b, axis=1), expected, atol=1e-3)


def test_softmax_regression_does_not_depend_on_the_thread_count():
    results = []
    for thread_count in 1, 3:
        with threads.use_thread_count(thread_count):
            results.append(fit_softmax(*make_soft_examples(3), 0.05))
    np.testing.assert_equal(*results)


def test_constant_features_give_finite_weights():
    features = make_array_features({"a": np.ones((24, 3))}, 16)
    weights = fit_classifier(features, [make_clip("a", [0, 1])], 2, 16, seed=0).to_weights()
    assert all(np.isfinite(array).all() for array in weights.values())


@pytest.mark.parametrize(
    ("n_videos", "classes_per_video", "expected"), [(24, 1, 0.8), (24, 4, 0), (4, 1, 0)]
)
def test_context_is_used_only_if_many_videos_each_have_one_class(
    n_videos, classes_per_video, expected
):
    clips = [make_clip(str(i), (i + np.arange(8) % classes_per_video) % 4) for i in range(n_videos)]
    assert estimate_context(clips) == pytest.approx(expected)


@given(st.integers(16, 60), st.integers(0, 200), st.integers(0, 200))
def test_sliding_windows_fit_any_action_of_their_length(length, before, after):
    windows = make_sliding_windows(n_frames := before + length + after, np.array([length, 1e4]))
    assert (windows.min(), windows.max()) == (0, n_frames)
    assert compute_tiou(windows, np.array([before, before + length])).max() > 0.85


@pytest.mark.parametrize("seed", range(3))
def test_box_voting_matches_a_loop_over_all_candidates(seed):
    rng = np.random.default_rng(seed)
    candidates = np.column_stack([rng.uniform(0, 500, 400), rng.uniform(5, 50, 400)]).cumsum(axis=1)
    scores, classes = rng.random((400, 3)), rng.integers(3, size=150)
    expected = []
    for segment, class_index in zip(candidates[:150], classes, strict=True):
        voters = compute_tiou(candidates, segment) > 0.6
        expected.append(np.average(candidates[voters], 0, scores[voters, class_index] ** 4))
    actual = vote_boundaries(candidates[:150], classes, candidates, scores)
    np.testing.assert_allclose(actual, expected)


@given(st.lists(st.tuples(st.integers(0, 90), st.integers(1, 30)), max_size=8))
def test_splitting_a_clip_keeps_each_action_whole(actions):
    segments = np.array(sorted(actions), int).reshape(-1, 2).cumsum(axis=1)
    parts = split_clip(Clip("a", 0, 120, segments, np.arange(len(segments)), NO_SEGMENTS))
    assert [0, *(part.end for part in parts)] == [*(part.start for part in parts), 120]
    assert [index for part in parts for index in part.classes] == list(range(len(segments)))
    for part in parts:
        assert ((part.start <= part.segments) & (part.segments <= part.end)).all()


def test_one_video_gives_three_folds():
    assert [len(part.classes) for part in split_clip(make_clip("a", [0] * 6))] == [2, 2, 2]
