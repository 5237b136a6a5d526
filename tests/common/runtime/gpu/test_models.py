"""Both models train on the GPU as on the CPU, with few host-device transfers."""

from types import SimpleNamespace

import numpy as np
import pytest

import lasagne_daps as daps
import wsdec_theano as wsdec
from lasagne_daps.common.backend import T
from lasagne_daps.common.dinov2.network import compile_encoder
from lasagne_daps.common.dinov2.weights import read_weights
from lasagne_daps.common.nn.optimizers import TrainStep
from lasagne_daps.common.runs.checkpoints import get_values
from lasagne_daps.common.runs.run import lock_run
from lasagne_daps.common.runtime.gpu import device_rows, lowering
from lasagne_daps.stages.training import _load_training_set
from lasagne_daps.training import trainer as daps_trainer
from tests.common.runtime.gpu.comparison import make_floats, use_cpu
from tests.helpers import datasets
from tests.helpers.videos import write_random_dinov2
from wsdec_theano.training import trainer as wsdec_trainer

# No other arrays have these sizes, so features and states can be recognized by their shapes.
FEATURE_DIM, HIDDEN_SIZE = 6, 11


@pytest.fixture
def train_steps(monkeypatch, transfers):
    """The arguments and the transfers of each call of a `TrainStep`."""
    calls, call = [], TrainStep.__call__

    def call_and_record(train_step, *arguments):
        transfers.uploaded.clear(), transfers.downloaded.clear()
        losses = call(train_step, *arguments)
        copies = {name: list(arrays) for name, arrays in vars(transfers).items()}
        calls.append(SimpleNamespace(arguments=arguments, **copies))
        return losses

    monkeypatch.setattr(TrainStep, "__call__", call_and_record)
    return calls


def assert_training_matches_cpu(make_trainer, epoch_count, train_steps):
    def train_model():
        trainer = make_trainer()
        history = [trainer.run_epoch(i, np.random.default_rng(i)) for i in range(epoch_count)]
        samples = [metrics.pop("sample", "") for metrics in history]
        return history, samples, get_values(trainer.weights)

    with use_cpu():
        expected_history, expected_samples, expected_weights = train_model()
    train_steps.clear()
    history, samples, weights = train_model()
    assert samples == expected_samples
    assert history == [pytest.approx(metrics, rel=1e-3, abs=1e-6) for metrics in expected_history]
    for name, value in weights.items():
        np.testing.assert_allclose(value, expected_weights[name], atol=2e-4, err_msg=name)
    assert train_steps


def make_daps_trainer_factory(data, directory, recipe):
    scales = "1,2" if recipe == "tuned" else "1"
    overrides = f"{datasets.DAPS_OVERRIDES} width={HIDDEN_SIZE} least_batches=3 scales={scales}"
    with use_cpu():
        run = daps.open_run(data, recipe=recipe, overrides=overrides, folder=directory)
        with lock_run(run) as inputs:
            training_set = _load_training_set(run, inputs)
    anchors = np.array([[0.2, 0.3], [0.5, 0.4], [0.7, 0.5], [0.5, 0.9]])
    return lambda: daps_trainer.Trainer(training_set, anchors)


@pytest.mark.parametrize("recipe", ["paper", "tuned"])
def test_daps_step_uploads_only_indices_and_targets(data, tmp_path, recipe, train_steps):
    assert_training_matches_cpu(make_daps_trainer_factory(data, tmp_path, recipe), 1, train_steps)
    for step in train_steps:
        target_shapes = [target.shape for target in step.arguments[-2:]]
        assert [array.shape for array in step.uploaded if array.dtype.kind != "i"] == target_shapes
        assert [array.shape for array in step.downloaded] == [()] * len(step.downloaded)


def test_features_that_do_not_fit_are_uploaded_by_batch(data, tmp_path, train_steps, monkeypatch):
    monkeypatch.setattr(device_rows, "MAX_MEMORY_FRACTION", 0)
    assert_training_matches_cpu(make_daps_trainer_factory(data, tmp_path, "paper"), 1, train_steps)
    for step in train_steps:
        assert any(array.shape[1:] == (FEATURE_DIM,) for array in step.uploaded)


@pytest.mark.parametrize("recipe", ["paper", "tuned"])
def test_wsdec_step_uploads_only_indices_and_targets(data, recipe, train_steps):
    overrides = f"{datasets.WSDEC_OVERRIDES} width={HIDDEN_SIZE} anchor_every=2"
    settings, features = (
        wsdec.RECIPES[recipe].override(overrides),
        daps.open_features(data.features),
    )
    sentences = dict.fromkeys(features.names, datasets.SENTENCES)
    meteor = SimpleNamespace(sentence_scores=lambda pairs: np.arange(len(pairs)) % 7)
    assert_training_matches_cpu(
        lambda: wsdec_trainer.Trainer(features, sentences, settings, meteor), 3, train_steps
    )
    for step in train_steps:
        # The floats are the steps' times (a vector or three columns), and segments or labels.
        target_shape = step.arguments[-1].shape
        shapes = [array.shape for array in step.uploaded if array.dtype.kind != "i"]
        assert [s for s in shapes if len(s) > 1 and min(s) > 3 and s != target_shape] == []
        assert not [
            s for s in shapes if s[1:] in [(FEATURE_DIM,), (HIDDEN_SIZE,), (3 * HIDDEN_SIZE,)]
        ]
        assert all(array.ndim < 2 or array.shape[1] < HIDDEN_SIZE for array in step.downloaded)


def test_dinov2_uses_our_kernels_and_c3d_does_not(tmp_path, transfers):
    weights, images = read_weights(write_random_dinov2(tmp_path, 128)), make_floats(2, 3, 224, 224)
    with use_cpu():
        expected = compile_encoder(weights)(images)
    np.testing.assert_allclose(compile_encoder(weights)(images), expected, atol=1e-4)
    assert [array.shape for array in transfers.downloaded] == [expected.shape]
    assert not lowering.supports_graph(T.nnet.conv3d(T.ftensor5(), T.ftensor5()), {})
