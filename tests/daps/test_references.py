"""The `released` recipe against the outputs of the authors' program."""

import numpy as np
import pandas as pd
import pytest

import lasagne_daps as daps
from lasagne_daps.common.runs.checkpoints import Checkpoint, get_values, set_values
from lasagne_daps.inference.decoding import decode_segments
from lasagne_daps.inference.proposer import Proposer
from lasagne_daps.model.network import Network
from lasagne_daps.model.step_inputs import gather_inputs
from lasagne_daps.model.windows import Windows, generate_sliding_windows
from lasagne_daps.training.trainer import build_train_step


@pytest.fixture(params=["reference", "T512K64", "T256K16"])
def case(request, references):
    """Return the paths of a model, its features, and the authors' raw outputs and proposals."""
    if request.param == "reference":
        names = "model.npz", "features.hdf5", "forward.npz", "proposals.csv"
        return [references / "daps-reference" / name for name in names]
    names = "{}_thumos14.npz", "c3d_after_pca.hdf5", "{}_forward.npz", "{}_proposals.csv"
    directory = request.getfixturevalue("shared") / "daps-release"
    return [directory / name.format(request.param) for name in names]


def load_network(model, **overrides):
    checkpoint, settings = daps.load_model(model, "released", overrides)
    network = Network(settings, checkpoint.about["width"])
    set_values(network.get_weights(), checkpoint.weights, model)
    return network, settings


def test_inputs_heads_and_segments_match_the_authors(case, engine):
    network, settings = load_network(case[0], engine=engine)
    features, reference = daps.open_features(case[1], 1), np.load(case[2])
    forward = Proposer(network, settings).forward
    all_windows = [
        w for v in features.names for w in generate_sliding_windows(features, v, settings)
    ]
    assert {w.video for w in all_windows if len(w.starts)} == {
        key.split("/")[0] for key in reference
    }
    # Without g++, Theano's own operations take a second for each window of 256 units.
    selection = slice(-1 if engine == "stock" else 0, None)
    for windows in (w for w in all_windows if len(w.starts)):
        expected = {
            key.split("/")[1]: reference[key] for key in reference if key.startswith(windows.video)
        }
        np.testing.assert_array_equal(windows.starts, expected["window_start"])
        table, index = gather_inputs(
            features, [Windows(windows.video, windows.starts[:1])], settings
        )
        np.testing.assert_allclose(table[index[0]], expected["first_window_input"], atol=1e-6)
        inputs = gather_inputs(
            features, [Windows(windows.video, windows.starts[selection])], settings
        )
        for actual, head in zip(forward(*inputs), ("location", "confidence"), strict=True):
            np.testing.assert_allclose(actual, expected[head][selection], atol=1e-5)
        # Decode the authors' outputs, since one of them is within float32 error of a rounding edge.
        segments = decode_segments(
            expected["location"], [windows], [features.n_frames(windows.video)], settings
        )
        np.testing.assert_array_equal(segments, expected["segments"])


def test_proposals_match_the_authors(case, tmp_path, device):
    proposals = daps.propose(
        case[0], daps.open_features(case[1], 1), recipe="released", device=device
    )
    daps.write_proposals(tmp_path / "p.csv", proposals)
    actual, expected = (pd.read_csv(path, sep=" ") for path in (tmp_path / "p.csv", case[3]))
    keys = ["video-name", "f-init", "f-end"]
    assert list(actual) == [*keys, "score"]
    actual, expected = actual.sort_values(keys), expected.sort_values(keys)
    assert actual[keys].to_numpy().tolist() == expected[keys].to_numpy().tolist()
    np.testing.assert_allclose(actual["score"], expected["score"], atol=1e-5)


@pytest.mark.parametrize(("name", "clip"), [("training", 25), ("training_clipped", 2e-4)])
def test_five_training_steps_match_the_authors(references, tmp_path, engine, name, clip):
    directory = references / "daps-reference"
    expected = np.load(directory / f"{name}.npz")
    network, settings = load_network(
        directory / "model.npz", alpha=0.3, grad_clipping=clip, engine=engine
    )
    windows, labels = expected["windows"], expected["labels"]
    table = windows.reshape(-1, windows.shape[2])
    index = np.arange(len(table)).reshape(windows.shape[:2])
    targets = np.broadcast_to(expected["anchors"], (*labels.shape, 2))
    train_step = build_train_step(network, settings)
    losses = [
        train_step(0.01, 0, table, index, labels, targets)["loss"] for _ in expected["losses"]
    ]
    np.testing.assert_allclose(losses, expected["losses"], atol=1e-5)

    metadata = daps.load_model(directory / "model.npz")[0].about | {"inputs": ""}
    Checkpoint("daps", vars(settings), metadata, get_values(network.get_weights())).save(
        tmp_path / "m.npz"
    )
    daps.export_model(tmp_path / "m.npz", tmp_path / "exported.npz")
    exported = np.load(tmp_path / "exported.npz")
    assert sorted(exported) == sorted(f"arr_{i}" for i in range(21))
    for key in exported:
        assert exported[key].shape == expected[f"after/{key}"].shape
        np.testing.assert_allclose(exported[key], expected[f"after/{key}"], atol=1e-4)
