"""C3D's layers, against PyTorch and against Theano's own operations."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lasagne_daps.common.backend import T, lasagne, theano
from lasagne_daps.common.c3d.architecture import get_parameter_shapes
from lasagne_daps.common.c3d.network import Conv3DLayer, build_c3d, compile_fc7
from lasagne_daps.common.c3d.weights import read_weights
from lasagne_daps.common.functions import Function
from tests.helpers.videos import make_random_weights

POOLS = [(1, 1, 1), (1, 2, 2), (2, 2, 2)]


def make_layer(shape, filters, pool, engine="winograd"):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(shape, np.float32)
    W = rng.standard_normal((filters, shape[1], 3, 3, 3), np.float32) / (27 * shape[1]) ** 0.5
    b = rng.standard_normal(filters, np.float32)
    source = lasagne.layers.InputLayer((None, *shape[1:]), T.ftensor5())
    layer = Conv3DLayer(source, filters, pool, W, b, engine)
    return x, layer, [source.input_var], lasagne.layers.get_output(layer)


def run_in_torch(torch, x, layer):
    x, W, b = map(torch.from_numpy, (x, layer.W.get_value(), layer.b.get_value()))
    output = torch.conv3d(x, W, b, padding=1).relu()
    # Zeros after the end change no maximum, and let PyTorch pool an axis of length 1.
    padding = [n for step in layer.pool[::-1] for n in (0, step - 1)]
    return torch.max_pool3d(torch.nn.functional.pad(output, padding), layer.pool).numpy()


def test_full_size_fc7_matches_pytorch_through_both_formats(torch, peer, tmp_path):
    model = peer.build_random_c3d()
    assert sum(p.numel() for p in model.parameters()) == 79_991_015
    torch.save(model.state_dict(), tmp_path / "c3d.pickle", _use_new_zipfile_serialization=False)
    arrays = [(p.T if p.ndim == 2 else p).numpy() for p in model.parameters()]
    (tmp_path / "c3d_model.pkl").write_bytes(pickle.dumps(arrays))
    clips = np.random.default_rng(0).uniform(-100, 155, (2, 3, 16, 112, 112)).astype(np.float32)
    expected = model(torch.from_numpy(clips)).numpy()
    assert 0.3 < expected.std() < 3
    for name in ("c3d.pickle", "c3d_model.pkl"):
        weights = read_weights(tmp_path / name)
        (tmp_path / name).unlink()
        assert [array.shape for array in weights] == get_parameter_shapes()
        np.testing.assert_allclose(compile_fc7(weights)(clips), expected, rtol=0, atol=1e-4)


@given(
    st.tuples(*(st.integers(1, maximum) for maximum in (3, 35, 5, 13, 13))),
    st.integers(1, 35),
    st.sampled_from(POOLS),
)
def test_the_kernel_matches_pytorch_at_any_shape(torch, shape, filters, pool):
    x, layer, inputs, output = make_layer(shape, filters, pool)
    result = Function(inputs, output)(x)
    assert result.shape[1:] == layer.output_shape[1:]
    np.testing.assert_allclose(result, run_in_torch(torch, x, layer), atol=2e-5)


@pytest.mark.parametrize("pool", POOLS)
def test_the_theano_engine_matches_pytorch(torch, pool):
    x, layer, inputs, output = make_layer((2, 3, 3, 7, 5), 4, pool, "theano")
    result = theano.function(inputs, output)(x)
    np.testing.assert_allclose(result, run_in_torch(torch, x, layer), atol=1e-5)


def test_the_theano_engine_has_a_gradient():
    x, layer, inputs, output = make_layer((2, 3, 3, 7, 5), 4, POOLS[2], "theano")
    result, gradient = theano.function(inputs, [output, T.grad(output.sum(), layer.b)])(x)
    np.testing.assert_array_equal(gradient, (result > 0).sum(axis=(0, 2, 3, 4)))


def test_layers_follow_their_parameters():
    weights = make_random_weights()[:20]
    layers = build_c3d(weights)
    assert layers["conv5b"].output_shape == (None, 12, 1, 4, 4)
    parameters = lasagne.layers.get_all_params(layers["fc7"])
    assert [p.get_value().shape for p in parameters] == [array.shape for array in weights]
    fc7 = Function([layers["input"].input_var], lasagne.layers.get_output(layers["fc7"]))
    clips = np.random.default_rng(0).uniform(-100, 155, (1, 3, 16, 112, 112)).astype(np.float32)
    before, others = fc7(clips), make_random_weights(seed=1)[:20]
    lasagne.layers.set_all_param_values(layers["fc7"], others)
    assert not np.allclose(fc7(clips), before)
    np.testing.assert_allclose(fc7(clips), compile_fc7(others)(clips), atol=1e-5)


def test_the_kernel_rejects_clips_that_do_not_match_its_filters():
    x, _, inputs, output = make_layer((1, 3, 2, 4, 4), 4, POOLS[0])
    with pytest.raises(ValueError, match="input's 2 channels"):
        Function(inputs, output)(x[:, :2])
