"""The training steps that a CPU keeps in memory."""

import numpy as np
import pytest

from lasagne_daps.common.features import make_array_features
from lasagne_daps.model.step_inputs import gather_inputs
from lasagne_daps.recipes import RECIPES
from lasagne_daps.training import device_dataset
from lasagne_daps.training.sampling import make_batches, select_training_windows


@pytest.mark.parametrize(("max_bytes", "is_in_memory"), [(1 << 20, True), (100, False)])
def test_batches_equal_those_from_the_file(monkeypatch, max_bytes, is_in_memory):
    monkeypatch.setattr(device_dataset, "MAX_HOST_BYTES", max_bytes)
    rng, settings = np.random.default_rng(0), RECIPES["tuned"]
    settings = settings.override("T=64 N=4 scales=1,2,4 batch=8 least_batches=4 engine=scan")
    arrays = {name: rng.normal(size=(n, 5)) for name, n in {"b": 40, "a": 3, "c": 17}.items()}
    features = make_array_features(arrays, 16)
    windows = select_training_windows(features, dict.fromkeys(arrays), settings)
    batches = make_batches(windows, settings, rng)
    expected = [gather_inputs(features, batch, settings) for batch in batches]
    gather = device_dataset.make_input_gatherer(features, windows, settings)
    if is_in_memory:
        for array in arrays.values():
            array.fill(np.nan)
    np.testing.assert_equal(list(map(gather, batches)), expected)
