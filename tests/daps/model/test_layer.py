"""Eq. 1 as a Lasagne layer."""

import pickle
from functools import partial

import numpy as np
import pytest

from lasagne_daps.audit.reference import daps as reference
from lasagne_daps.common.backend import T, lasagne, theano
from lasagne_daps.common.functions import Function
from lasagne_daps.model.layers import PeepholeLSTMLayer

L = lasagne.layers
X = np.random.default_rng(0).standard_normal((5, 7, 6)).astype(np.float32)
MASK = np.array([[1] * 7, [1, 1, 1, 0, 0, 0, 0], [0] * 7, [0, 0, 1, 0, 1, 1, 0], [0] * 6 + [1]])
INITIALIZERS = {name: lasagne.init.Normal(0.5) for name in ("W", "b", "w_c")}


@pytest.fixture(autouse=True)
def seed_lasagne():
    lasagne.random.set_rng(np.random.RandomState(0))


def get_weights(layer):
    return [p.get_value() for p in (layer.W_x, layer.W_h, layer.b, layer.w_c)]


def run_layer(layer, *arrays):
    inputs = [a.input_var for a in L.get_all_layers(layer) if isinstance(a, L.InputLayer)]
    return Function(inputs, L.get_output(layer))(*arrays)


def test_stacked_layers_are_eq_1(engine):
    bottom = PeepholeLSTMLayer((None, 7, 6), 9, backwards=True, engine=engine, **INITIALIZERS)
    top = PeepholeLSTMLayer(bottom, 4, only_return_final=True, engine=engine, **INITIALIZERS)
    x = T.tensor3()
    actual = Function([x], top.get_output_for([bottom.get_output_for([x])]), engine=engine)(X)
    expected = [
        reference.run_lstm(
            reference.run_lstm(x[::-1], *get_weights(bottom))[::-1], *get_weights(top)
        )[-1]
        for x in X
    ]
    np.testing.assert_allclose(actual, expected, atol=2e-6)
    assert (bottom.output_shape, top.output_shape) == ((None, 7, 9), (None, 4))
    assert len(L.get_all_params(top, trainable=True)) == 8


def test_indexed_windows_equal_materialized_windows():
    index = np.arange(6)[:, None] * 2 + np.arange(7)
    rows = L.InputLayer((None, 7), T.lmatrix())
    layer = PeepholeLSTMLayer(L.InputLayer((None, 6)), 9, index=rows, **INITIALIZERS)
    table = X.reshape(-1, 6)
    expected = [reference.run_lstm(table[window], *get_weights(layer)) for window in index]
    np.testing.assert_allclose(run_layer(layer, table, index), expected, atol=2e-6)


def test_disabled_peepholes_are_zero_and_not_trainable():
    layer = PeepholeLSTMLayer(L.InputLayer((None, 7, 6)), 3, peepholes=False)
    assert not layer.w_c.get_value().any()
    assert layer.w_c not in L.get_all_params(layer, trainable=True)


@pytest.mark.cpu
@pytest.mark.parametrize("output_peephole", [0, 1])
def test_lasagne_lstm_differs_by_its_output_peephole(output_peephole):
    inputs = L.InputLayer((5, 7, 6))
    layer = PeepholeLSTMLayer(inputs, 9, **INITIALIZERS)
    W_x, W_h, b, w_c = get_weights(layer)
    w_c[2] *= output_peephole
    layer.w_c.set_value(w_c)
    peepholes, nonlinearities = [w_c[0], w_c[1], None, w_c[2]], [T.nnet.sigmoid] * 4
    nonlinearities[2] = T.tanh
    gates = map(L.Gate, np.hsplit(W_x, 4), np.hsplit(W_h, 4), peepholes, b, nonlinearities)
    with theano.change_flags(cxx=""):
        reference_layer = L.LSTMLayer(inputs, 9, *gates, unroll_scan=True)
    difference = np.abs(run_layer(layer, X) - run_layer(reference_layer, X)).max()
    assert difference > 0.05 if output_peephole else difference < 1e-5


@pytest.mark.parametrize("backwards", [False, True])
def test_masked_steps_carry_the_state(backwards):
    inputs, options = L.InputLayer((None, 7, 6)), {"mask_input": L.InputLayer((None, 7))}
    layer = PeepholeLSTMLayer(inputs, 9, backwards=backwards, **options, **INITIALIZERS)
    order, expected = slice(None, None, -1 if backwards else 1), []
    for x, row_mask in zip(X[:, order], MASK[:, order], strict=True):
        states = np.vstack([np.zeros(9), *reference.run_lstm(x[row_mask > 0], *get_weights(layer))])
        expected.append(states[np.cumsum(row_mask)][order])
    np.testing.assert_allclose(run_layer(layer, X, MASK), expected, atol=2e-6)
    assert not run_layer(layer, X, 0 * MASK).any()

    layer.only_return_final = True
    np.testing.assert_allclose(
        run_layer(layer, X, MASK), np.array(expected)[:, order][:, -1], atol=2e-6
    )
    gradient = theano.grad(L.get_output(layer).sum(), inputs.input_var)
    actual = Function([inputs.input_var, options["mask_input"].input_var], gradient)(X, MASK)
    np.testing.assert_array_equal(actual.any(axis=2), MASK)


def make_gates():
    """Return gates without the output peephole, which Lasagne 0.1 applies wrongly."""
    init = lasagne.init
    return {
        "ingate": L.Gate(init.Uniform(0.5), init.Orthogonal(), init.Normal(0.5), init.Normal(0.5)),
        "forgetgate": L.Gate(b=init.Constant(1), nonlinearity=T.nnet.hard_sigmoid),
        "cell": L.Gate(init.Normal(0.5), W_cell=None, nonlinearity=lasagne.nonlinearities.rectify),
        "outgate": L.Gate(W_cell=init.Constant(0)),
    }


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("is_masked", "options"),
    [
        (False, {"learn_init": True, "hid_init": lasagne.init.Normal(0.5)}),
        (True, {"learn_init": True, "cell_init": lasagne.init.Normal(0.5), "peepholes": False}),
        (True, {"hid_init": T.as_tensor(X[:, 0, :4]) * 1, "backwards": True}),
    ],
)
def test_lasagne_arguments_give_lasagne_parameters_outputs_and_gradients(is_masked, options):
    inputs, results = L.InputLayer((5, 7, 2, 3)), []
    mask_input = L.InputLayer((5, 7), T.as_tensor(np.float32(MASK))) if is_masked else None
    for layer_class in PeepholeLSTMLayer, partial(L.LSTMLayer, unroll_scan=True):
        lasagne.random.set_rng(np.random.RandomState(0))
        gates = make_gates()
        layer = layer_class(inputs, 4, mask_input=mask_input, nonlinearity=None, **gates, **options)
        params = [p for p in layer.get_params(trainable=True) if p.name != "W_cell_to_outgate"]
        output = L.get_output(layer, {inputs: T.as_tensor(X.reshape(5, 7, 2, 3))})
        outputs = Function([], [output, *theano.grad(T.sin(output).sum(), params)])()
        results.append(([(p.name, tags) for p, tags in layer.params.items()], outputs))
    (actual_params, actual_outputs), (expected_params, expected_outputs) = results
    assert actual_params == expected_params
    for actual, expected in zip(actual_outputs, expected_outputs, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=2e-5)


def test_gates_can_share_parameters_between_layers():
    W_hid = theano.shared(np.eye(3, dtype=np.float32))
    for _ in range(2):
        assert W_hid in PeepholeLSTMLayer((None, 7, 6), 3, ingate=L.Gate(W_hid=W_hid)).get_params()


def test_the_default_weights_for_a_seed_are_fixed():
    layer, rng = PeepholeLSTMLayer((None, 7, 6), 3), np.random.RandomState(0)
    W_x, W_h, w_c = (np.float32(rng.normal(0, 0.1, shape)) for shape in [(6, 12), (3, 12), (3, 3)])
    for param, expected in zip(layer.get_params(), [W_x, W_h, np.zeros((4, 3)), w_c], strict=True):
        np.testing.assert_array_equal(param.get_value(), expected)


@pytest.mark.parametrize("has_gates", [False, True])
def test_a_pickled_layer_gives_the_same_output(has_gates):
    options = make_gates() | {"nonlinearity": None} if has_gates else {}
    layer = PeepholeLSTMLayer(L.InputLayer((None, 7, 6)), 4, learn_init=True, **options)
    expected = run_layer(layer, X)
    np.testing.assert_array_equal(run_layer(pickle.loads(pickle.dumps(layer)), X), expected)
