"""The peephole LSTM of Eq. 1 in the DAPs supplement, as a Lasagne layer."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from lasagne_daps.common.backend import T, Tensor, lasagne, theano
from lasagne_daps.common.recurrence import Cell, States, recur

Tensors = Sequence[Tensor]
Nonlinearity = Callable[[Tensor], Tensor]
sigmoid, tanh = lasagne.nonlinearities.sigmoid, lasagne.nonlinearities.tanh
# Lasagne's names for the gates i, f, c and o.
GATES = ("ingate", "forgetgate", "cell", "outgate")
# Eq. 1's nonlinearities for i, f, c, o and h.
NONLINEARITIES = (sigmoid, sigmoid, tanh, sigmoid, tanh)


@cache
def make_lstm_cell(
    grad_clipping: float, nonlinearities: tuple[Nonlinearity, ...] = NONLINEARITIES
) -> Cell:
    """Return Eq. 1 as a cell. A nonzero `grad_clipping` clips the gradient of x W_x + h W_h + b."""
    sigma_i, sigma_f, sigma_c, sigma_o, sigma_h = nonlinearities

    def step_lstm(xW: Tensors, hW: Tensors, states: Tensors, vectors: Tensors) -> Tensors:
        _, c_before = states
        *biases, w_ci, w_cf, w_co = vectors
        sums = [x + h + b for x, h, b in zip(xW, hW, biases, strict=True)]
        if grad_clipping:
            sums = [theano.gradient.grad_clip(a, -grad_clipping, grad_clipping) for a in sums]
        a_i, a_f, a_c, a_o = sums

        i = sigma_i(a_i + w_ci * c_before)
        f = sigma_f(a_f + w_cf * c_before)
        c = f * c_before + i * sigma_c(a_c)
        o = sigma_o(a_o + w_co * c)
        h = o * sigma_h(c)
        return h, c

    return Cell(step_lstm, n_gates=len(GATES), n_states=2, n_vectors=7)


class PeepholeLSTMLayer(lasagne.layers.MergeLayer):
    r"""An LSTM with peephole connections, as in Eq. 1 of the DAPs supplement.

    .. math ::

        i_t &= \sigma(x_t W_{xi} + h_{t-1} W_{hi} + w_{ci} \odot c_{t-1} + b_i) \\
        f_t &= \sigma(x_t W_{xf} + h_{t-1} W_{hf} + w_{cf} \odot c_{t-1} + b_f) \\
        c_t &= f_t \odot c_{t-1} + i_t \odot \tanh(x_t W_{xc} + h_{t-1} W_{hc} + b_c) \\
        o_t &= \sigma(x_t W_{xo} + h_{t-1} W_{ho} + w_{co} \odot c_t + b_o) \\
        h_t &= o_t \odot \tanh(c_t)

    The output is h, of shape (batch, steps, num_units). Lasagne 0.1's `LSTMLayer` documents the
    same equations, but its code adds the output peephole after the sigmoid.

    Parameters
    ----------
    incoming : Layer or tuple
        Sequences of shape (batch, steps, features); further axes are flattened into the features.
        With `index`, a table of shape (rows, features).
    num_units : int
        H, the number of hidden units.
    index : Layer, optional
        Integers of shape (batch, steps): the row of the table for each step. A row that several
        sequences share is multiplied by W_x only once.
    only_return_final : bool, default False
        Return only the last h, of shape (batch, H).
    backwards : bool, default False
        Process the steps from last to first. The output keeps the order of the input.
    peepholes : bool, default True
        If False, w_ci, w_cf and w_co are fixed at zero.
    grad_clipping : float, default 0
        The maximum magnitude of the gradient of each gate's pre-activation, or 0 for no clipping.
    W, b, w_c : callable, array or shared variable
        Initializers of the weight matrices, the biases and the peepholes. The defaults are
        Lasagne's: Normal(0.1), Constant(0) and Normal(0.1).
    engine : {"fused", "scan", "stock"}, default "fused"
        See `lasagne_daps.common.recurrence.recur`.
    name : str, optional
        The layer's name.
    mask_input : Layer, optional
        A mask of shape (batch, steps). The states pass unchanged through a step whose mask is 0.
    ingate, forgetgate, cell, outgate : lasagne.layers.Gate, optional
        The initializers and nonlinearity of one gate, in place of `W`, `b` and `w_c`. If any gate
        is given, the layer's parameters have the names, shapes and order of `LSTMLayer`'s.
    nonlinearity : callable or None, default tanh
        The element-wise function of c in the equation for h. None is the identity.
    cell_init, hid_init : callable, array, shared variable or tensor, optional
        The initial c and h: an initializer of shape (1, H), or a tensor of shape (batch, H). By
        default, zeros.
    learn_init : bool, default False
        Whether `cell_init` and `hid_init` are trainable. It does not apply to a tensor.

    Attributes
    ----------
    W_x, W_h, b : shared variables
        Of shapes (features, 4 H), (H, 4 H) and (4, H), with the gates in the order i, f, c, o.
        If a gate is given, these and `w_c` are expressions of the gates' parameters, which are
        attributes as in `LSTMLayer`, such as `W_in_to_ingate`.
    w_c : shared variable
        The peepholes w_ci, w_cf and w_co, of shape (3, H).

    Examples
    --------
    >>> from lasagne_daps.common.backend import lasagne
    >>> clips = lasagne.layers.InputLayer((None, 32, 10))
    >>> PeepholeLSTMLayer(clips, 24).output_shape
    (None, 32, 24)
    >>> forgetgate = lasagne.layers.Gate(b=lasagne.init.Constant(1))
    >>> PeepholeLSTMLayer(clips, 24, forgetgate=forgetgate, only_return_final=True).output_shape
    (None, 24)
    """

    def __init__(
        self,
        incoming: Any,
        num_units: int,
        index: Any = None,
        only_return_final: bool = False,
        backwards: bool = False,
        peepholes: bool = True,
        grad_clipping: float = 0,
        W: Any = lasagne.init.Normal(0.1),  # noqa: B008
        b: Any = lasagne.init.Constant(0),  # noqa: B008
        w_c: Any = lasagne.init.Normal(0.1),  # noqa: B008
        engine: str = "fused",
        name: str | None = None,
        mask_input: Any = None,
        *,
        ingate: lasagne.layers.Gate | None = None,
        forgetgate: lasagne.layers.Gate | None = None,
        cell: lasagne.layers.Gate | None = None,
        outgate: lasagne.layers.Gate | None = None,
        nonlinearity: Nonlinearity | None = tanh,
        cell_init: Any = None,
        hid_init: Any = None,
        learn_init: bool = False,
    ) -> None:
        if isinstance(index, lasagne.layers.Gate):
            raise TypeError("the third argument is `index`; pass gates by keyword, as `ingate=`")
        super().__init__([a for a in (incoming, index, mask_input) if a is not None], name)
        self.has_index, self.has_mask = index is not None, mask_input is not None
        self.num_units, self.only_return_final = num_units, only_return_final
        self.backwards, self.grad_clipping, self.engine = backwards, grad_clipping, engine
        shape = self.input_shapes[0]
        self.num_inputs = math.prod(shape[2:]) if len(shape) > 3 else shape[-1]

        gate_arguments = ingate, forgetgate, cell, outgate
        gates = [
            gate or lasagne.layers.Gate(W, W, w_c, b, default_nonlinearity)
            for gate, default_nonlinearity in zip(gate_arguments, NONLINEARITIES, strict=False)
        ]
        output_nonlinearity = nonlinearity or lasagne.nonlinearities.identity
        self.nonlinearities = (*(gate.nonlinearity for gate in gates), output_nonlinearity)
        if has_gates := any(gate_arguments):
            self._add_gate_params(dict(zip(GATES, gates, strict=True)), peepholes)
        else:
            self._add_stacked_params(W, b, w_c, peepholes)

        self.cell_init = self.hid_init = None
        if has_gates or learn_init or cell_init is not None or hid_init is not None:
            self.cell_init = self._add_initial_state(cell_init, "cell_init", learn_init)
            self.hid_init = self._add_initial_state(hid_init, "hid_init", learn_init)

    def _add_stacked_params(self, W: Any, b: Any, w_c: Any, peepholes: bool) -> None:
        H, n_gates = self.num_units, len(GATES)
        self.W_x = self.add_param(W, (self.num_inputs, n_gates * H), "W_x")
        self.W_h = self.add_param(W, (H, n_gates * H), "W_h")
        self.b = self.add_param(b, (n_gates, H), "b", regularizable=False)
        w_c = w_c if peepholes else lasagne.init.Constant(0)
        self.w_c = self.add_param(w_c, (3, H), "w_c", trainable=peepholes)

    def _add_gate_params(self, gates: dict[str, lasagne.layers.Gate], peepholes: bool) -> None:
        """Add separate parameters for each gate, so that a `Gate` can hold shared variables."""

        def add_attribute(spec: Any, shape: tuple[int, ...], name: str, **tags: bool) -> Tensor:
            setattr(self, name, self.add_param(spec, shape, name, **tags))
            return getattr(self, name)

        H, W_x, W_h, b, w_c = self.num_units, [], [], [], []
        for name, gate in gates.items():
            W_x.append(add_attribute(gate.W_in, (self.num_inputs, H), f"W_in_to_{name}"))
            W_h.append(add_attribute(gate.W_hid, (H, H), f"W_hid_to_{name}"))
            b.append(add_attribute(gate.b, (H,), f"b_{name}", regularizable=False))
        for name in "ingate", "forgetgate", "outgate":
            # `Gate(W_cell=None)` has no such attribute.
            if peepholes and hasattr(gates[name], "W_cell"):
                w_c.append(add_attribute(gates[name].W_cell, (H,), f"W_cell_to_{name}"))
            else:
                w_c.append(T.zeros_like(b[0]))
        self.W_x, self.W_h = T.concatenate(W_x, axis=1), T.concatenate(W_h, axis=1)
        self.b, self.w_c = T.stack(b), T.stack(w_c)

    def _add_initial_state(self, spec: Any, name: str, trainable: bool) -> Tensor:
        if isinstance(spec, Tensor):
            if spec.ndim != 2:
                raise ValueError(f"{name}.ndim={spec.ndim}; give a (batch, num_units) tensor")
            return spec
        spec = lasagne.init.Constant(0) if spec is None else spec
        shape = (1, self.num_units)
        return self.add_param(spec, shape, name, trainable=trainable, regularizable=False)

    def get_output_shape_for(self, input_shapes: Sequence[tuple]) -> tuple:
        """Compute the shape of the output.

        Parameters
        ----------
        input_shapes : sequence of tuples
            The shapes of `incoming`, and of `index` and `mask_input` if the layer has them.

        Returns
        -------
        tuple
            (batch, steps, num_units), or (batch, num_units) with `only_return_final`.
        """
        batch, steps = input_shapes[self.has_index][:2]
        return (batch, self.num_units) if self.only_return_final else (batch, steps, self.num_units)

    def get_output_for(self, inputs: Tensors, **kwargs: Any) -> Tensor:
        """Build the expression for h.

        Parameters
        ----------
        inputs : sequence of tensors
            The outputs of `incoming`, and of `index` and `mask_input` if the layer has them.
        **kwargs
            Ignored, as in other Lasagne layers.

        Returns
        -------
        tensor
            Of shape (batch, steps, num_units), or (batch, num_units) with `only_return_final`.
        """
        x, (batch, steps) = inputs[0], (inputs[self.has_index].shape[i] for i in (0, 1))
        x = x.flatten(3) if x.ndim > 3 else x
        run_cell = partial(
            recur,
            make_lstm_cell(self.grad_clipping, self.nonlinearities),
            T.dot(x if x.ndim == 2 else x.reshape((-1, x.shape[-1])), self.W_x),
            W_h=self.W_h,
            vectors=[self.b[k] for k in range(len(GATES))] + [self.w_c[k] for k in range(3)],
            backwards=self.backwards,
            engine=self.engine,
        )
        initial = [
            state if isinstance(state, Tensor) else T.alloc(state[0], batch, self.num_units)
            for state in (self.hid_init, self.cell_init)
            if state is not None
        ]
        index = inputs[1].flatten() if self.has_index else T.arange(batch * steps)
        if self.has_mask:
            h = self._run_masked(run_cell, index, initial, T.neq(inputs[-1], 0).astype("int64"))
            return h[:, 0 if self.backwards else -1] if self.only_return_final else h
        lengths = T.alloc(steps, batch)
        states = run_cell(lengths, index=index if self.has_index else None, initial=initial)
        if self.only_return_final:
            return states.final[0]
        return states.steps.reshape((batch, steps, self.num_units))

    def _run_masked(
        self, run_cell: Callable[..., States], index: Tensor, initial: Tensors, mask: Tensor
    ) -> Tensor:
        """Run the cell on the unmasked steps only, and return the latest h at every step."""
        counts, cumulative = mask.sum(axis=1), T.cumsum(mask, axis=1)
        nonempty = counts.nonzero()[0]
        # A dummy sequence of one step goes first, so that the batch is never empty. The steps that
        # precede a sequence's first unmasked step index its row.
        lengths = T.concatenate([T.ones((1,), "int64"), counts[nonempty]])
        unmasked_index = T.concatenate([index[:1], index[mask.flatten().nonzero()[0]]])
        nonempty_initial = [T.concatenate([state[:1], state[nonempty]]) for state in initial]
        states = run_cell(lengths, index=unmasked_index, initial=nonempty_initial)

        row, has_started = cumulative + (T.cumsum(counts) - counts)[:, None], cumulative > 0
        if self.backwards:
            row, has_started = row + 1 - mask, cumulative - mask < counts[:, None]
        h = states.steps[(row * has_started).flatten()]
        h = h.reshape((mask.shape[0], mask.shape[1], self.num_units))
        return T.switch(has_started[:, :, None], h, initial[0][:, None, :] if initial else 0)
