"""Exported networks in ONNX Runtime, against the authors' program and against Theano."""

import importlib.util
from dataclasses import asdict

import numpy as np
import pytest

import lasagne_daps as daps
from lasagne_daps.cli.main import main
from lasagne_daps.common.runs.checkpoints import Checkpoint, get_values, set_values
from lasagne_daps.inference.proposer import Proposer
from lasagne_daps.model.network import Network
from lasagne_daps.model.step_inputs import gather_inputs
from lasagne_daps.model.windows import generate_sliding_windows
from tests.conftest import require_or_skip
from tests.daps.test_references import case  # noqa: F401
from tests.helpers.datasets import capture_error


def export_session(model, path):
    require_or_skip(importlib.util.find_spec("onnxruntime"), "needs ONNX Runtime")
    import onnx
    import onnxruntime

    assert main(["export", f"--model={model}", f"--out={path}"]) == 0
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path)


def test_outputs_match_the_authors_program(case, tmp_path):  # noqa: F811
    session, expected, errors = export_session(case[0], tmp_path / "m.onnx"), np.load(case[2]), []
    settings = daps.load_model(case[0], "released")[1]
    with daps.open_features(case[1], 1) as features:
        for video in {key.split("/")[0] for key in expected}:
            windows = list(generate_sliding_windows(features, video, settings))
            table, index = gather_inputs(features, windows, settings)
            for head in "location", "confidence":
                [actual] = session.run([head], {"steps": table[index]})
                errors.append(abs(actual - expected[f"{video}/{head}"]).max())
    assert max(errors) < 1e-5


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [("paper", "depth=2 bidirectional=true"), ("tuned", "depth=2 readout_width=7 scales=1")],
)
def test_outputs_match_theano(tmp_path, recipe, overrides):
    rng = np.random.default_rng(0)
    settings = daps.RECIPES[recipe].override(f"T=48 N=6 K=5 width=8 {overrides}")
    network = Network(settings, 4, rng.uniform(0.2, 0.8, (5, 2)))
    weights = {
        name: value + (name != "anchors") * rng.normal(0, 0.3, value.shape).astype(np.float32)
        for name, value in get_values(network.get_weights()).items()
    }
    set_values(network.get_weights(), weights, "weights")
    metadata = {"recipe": recipe, "width": 4, "inputs": "", "synthetic": False, "basis": None}
    Checkpoint("daps", asdict(settings), metadata, weights).save(tmp_path / "m.npz")
    table = rng.standard_normal((18, network.steps.shape[1]), np.float32)
    index = np.arange(18).reshape(3, 6)
    session = export_session(tmp_path / "m.npz", tmp_path / "m.ONNX")
    expected = Proposer(network, settings).forward(table, index)
    for actual, head in zip(session.run(None, {"steps": table[index]}), expected, strict=True):
        np.testing.assert_allclose(actual, head, atol=1e-5)


@pytest.mark.parametrize("name", ["m.pt", "m.onnx.zip", "m"])
def test_other_suffixes_are_rejected(references, tmp_path, capsys, name):
    model = references / "daps-reference/model.npz"
    message = capture_error(capsys, main, "export", "--model", model, "--out", tmp_path / name)
    assert ".npz" in message
    assert ".onnx" in message
    assert not list(tmp_path.iterdir())
