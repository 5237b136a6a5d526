"""The benchmarks' baselines run at the locked versions, and compute the same outputs as ours."""

import numpy as np

from lasagne_daps.common.runs.checkpoints import get_values
from lasagne_daps.inference.proposer import Proposer
from lasagne_daps.model.network import Network
from lasagne_daps.recipes import Settings


def test_onnx_runtime_and_pytorch_match_our_confidences(torch):
    from experiments.baselines.lstm import TorchNetwork, build_onnx_network

    settings = Settings(T=64, N=4, K=3, width=5)
    network = Network(settings, 6)
    table = np.random.default_rng(0).standard_normal((8, 6), np.float32)
    index = np.arange(3)[:, None] * 2 + np.arange(4)
    _, expected = Proposer(network, settings).forward(table, index)
    weights, x = get_values(network.get_weights()), table[index.T]
    np.testing.assert_allclose(build_onnx_network(weights, 1)(x)[1], expected, atol=1e-6)
    actual = TorchNetwork(weights).predict_confidences(torch.from_numpy(x))
    np.testing.assert_allclose(actual, expected, atol=1e-6)
