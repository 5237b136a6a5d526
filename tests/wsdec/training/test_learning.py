"""End-to-end training, on videos whose features do not encode the position in time."""

import numpy as np
import pytest

from lasagne_daps.common.features import make_array_features
from lasagne_daps.common.runs.checkpoints import get_values
from lasagne_daps.common.segments import compute_tiou, to_bounds
from wsdec_theano.model.batches import read_videos
from wsdec_theano.recipes import RECIPES
from wsdec_theano.synthetic import EVENT_SENTENCES
from wsdec_theano.training.trainer import Trainer

VIDEO_STEPS, EVENT_STEPS, TRAIN_COUNT = 20, 7, 150


def generate_videos():
    """Return features, sentences and segments of videos with two random events each."""
    rng, features, sentences, segments = np.random.default_rng(0), {}, {}, {}
    vectors = rng.standard_normal((len(EVENT_SENTENCES), 24))
    for name in (f"clip{i:03}" for i in range(TRAIN_COUNT + 50)):
        classes = rng.choice(len(EVENT_SENTENCES), 2, replace=False)
        starts = np.sort(rng.integers(0, VIDEO_STEPS - 2 * EVENT_STEPS + 1, 2)) + np.array(
            [0, EVENT_STEPS]
        )
        features[name] = rng.standard_normal((VIDEO_STEPS, 24), np.float32)
        for event_class, start in zip(classes, starts, strict=True):
            features[name][start : start + EVENT_STEPS] += vectors[event_class]
        sentences[name] = [EVENT_SENTENCES[event_class] for event_class in classes]
        segments[name] = np.stack([starts, starts + EVENT_STEPS], axis=1) / VIDEO_STEPS
    return features, sentences, segments


FEATURES, SENTENCES, SEGMENTS = generate_videos()
TRAIN, TEST = [*FEATURES][:TRAIN_COUNT], [*FEATURES][TRAIN_COUNT:]


def train_model(recipe, settings, scale=1):
    settings = RECIPES[recipe].override(settings)
    features = make_array_features({name: scale * x for name, x in FEATURES.items()}, 16)
    segments = SEGMENTS if settings.uses_timestamps else None
    trainer = Trainer(features, {k: SENTENCES[k] for k in TRAIN}, settings, None, segments)
    epochs = trainer.schedule.count_epochs(settings.epochs, [])
    for epoch in range(settings.pretrain_epochs + epochs):
        trainer.run_epoch(epoch, np.random.default_rng(epoch))
    return trainer


@pytest.mark.parametrize("recipe", ["tuned", "supervised"])
def test_a_model_learns_to_localize_and_to_caption(recipe):
    trainer = train_model(recipe, "width=32 match_width=32 steps=300")
    assert trainer.settings.anchor_widths == pytest.approx([EVENT_STEPS / VIDEO_STEPS], rel=0.15)
    batch = trainer.algorithm.compiled.bind_videos(read_videos(trainer.features, TEST))
    texts = [sentence for name in TEST for sentence in SENTENCES[name]]
    video_index = np.arange(2 * len(TEST)) // 2
    ground_truth = np.concatenate([SEGMENTS[name] for name in TEST])
    predicted = batch.localize(video_index, [trainer.vocabulary.encode(text, 20) for text in texts])

    constant_segments = np.stack(np.triu_indices(VIDEO_STEPS + 1, 1), axis=1) / VIDEO_STEPS
    assert max(compute_tiou(segment, ground_truth).mean() for segment in constant_segments) < 0.4
    assert compute_tiou(to_bounds(predicted), ground_truth).mean() > 0.6
    captions = map(trainer.vocabulary.decode, batch.caption(video_index, predicted))
    assert np.mean([a == b for a, b in zip(captions, texts, strict=True)]) > 0.8


@pytest.mark.parametrize(("settings", "expected"), [("", 9), ("truncate_sentences=true", 5)])
def test_max_words_does_not_cut_training_sentences(settings, expected):
    settings = RECIPES["tuned"].override(f"width=2 max_words=3 {settings}")
    sentences = {name: ["one two three four five six seven"] for name in TRAIN[:2]}
    trainer = Trainer(make_array_features(FEATURES, 16), sentences, settings, None)
    ((_, C, _),) = trainer.iterate_batches(TRAIN[:2], 2, np.random.default_rng(0), "")
    assert C.lengths.tolist() == [expected] * 2  # With the begin and end tokens.


def test_the_scale_of_the_features_changes_only_the_standardization():
    settings = "width=8 pretrain_epochs=2 patience=0 epochs=0"
    unscaled, scaled = (
        get_values(train_model("paper", settings, scale).weights) for scale in (1, 100)
    )
    steps = np.concatenate([FEATURES[name] for name in TRAIN])
    standardized = (steps - unscaled["features.mean"]) / unscaled["features.scale"]
    assert np.sqrt((standardized**2).sum(axis=1).mean()) == pytest.approx(22, rel=1e-3)
    for name, weights in unscaled.items():
        factor = 100 if name.startswith("features.") else 1
        np.testing.assert_allclose(scaled[name] / factor, weights, atol=1e-4, err_msg=name)
