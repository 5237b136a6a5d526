"""The Lasagne layers of WS-DEC.

The layers take ragged batches. A batch of sequences is concatenated without padding into one
(steps, features) matrix, with a (sequences,) vector of `lengths`. Layers that compute one result
per segment or query also take a `sequence_index` vector, which gives the sequence of each one.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lasagne_daps.common.backend import T, Tensor, lasagne
from lasagne_daps.common.recurrence import Cell, recur
from lasagne_daps.common.recurrence.ragged import compute_offsets, locate_steps

L, init = lasagne.layers, lasagne.init
Tensors = Sequence[Tensor]
sigma = T.nnet.sigmoid
EPSILON = 1e-4
NOT_TRAINABLE = {"trainable": False, "regularizable": False}


def gru_step(xW: Tensors, hW: Tensors, states: Tensors, vectors: Tensors) -> Tensors:
    """Compute one step of the GRU of Eq. 20 and 21.

    Lasagne's GRU differs: it has one bias per gate, and its update gate is 1 - z.
    """
    (h,) = states
    a_r, a_z, a_n = (product + bias for product, bias in zip(xW, vectors[:3], strict=True))
    b_r, b_z, b_n = (product + bias for product, bias in zip(hW, vectors[3:], strict=True))

    r = sigma(a_r + b_r)
    z = sigma(a_z + b_z)
    return [(1 - z) * T.tanh(a_n + r * b_n) + z * h]


GRU = Cell(gru_step, n_gates=3, n_states=1, n_vectors=6)


class GRULayer(lasagne.layers.MergeLayer):
    """A GRU over a ragged batch, with an output of shape (steps, num_units).

    With a = x W_x + b_x + constant and b = h W_h + b_h, each split into three parts::

        r = sigmoid(a_r + b_r)
        z = sigmoid(a_z + b_z)
        h = (1 - z) * tanh(a_n + r * b_n) + z * h

    Parameters
    ----------
    incoming : Layer, shape (steps, features)
        The concatenated sequences.
    lengths : Layer, shape (sequences,)
        The number of steps in each sequence, as integers.
    num_units : int
        The size of the hidden state.
    initial : Layer, shape (sequences, num_units), optional
        The initial hidden states. The default is zero.
    constant : Layer, shape (sequences, 3 * num_units), optional
        A term that is added to x W_x at every step of its sequence.
    engine : {"fused", "scan", "stock"}
        The implementation of the recurrence; see `lasagne_daps.common.recurrence.recur`.
    name : str, optional
        The layer's name, which prefixes the names of its parameters.

    Attributes
    ----------
    W_x : shared variable, shape (features, 3 * num_units)
        The input weights, with the gates in the order r, z, n.
    W_h : shared variable, shape (num_units, 3 * num_units)
        The recurrent weights, in the same order.
    b_x, b_h : shared variable, shape (3, num_units)
        The input and recurrent biases.

    Examples
    --------
    >>> from lasagne_daps.common.functions import Function
    >>> x, lengths = L.InputLayer((None, 4)), build_integer_input("lengths")
    >>> gru = GRULayer(x, lengths, num_units=8)
    >>> encode = Function([x.input_var, lengths.input_var], L.get_output(gru))
    >>> encode(np.ones((7, 4)), [5, 2]).shape  # Two sequences, of 5 and 2 steps.
    (7, 8)
    """

    def __init__(
        self,
        incoming: Any,
        lengths: Any,
        num_units: int,
        initial: Any = None,
        constant: Any = None,
        engine: str = "fused",
        name: str | None = None,
    ) -> None:
        optional = {"initial": initial, "constant": constant}
        self.optional_inputs = {key: layer for key, layer in optional.items() if layer is not None}
        super().__init__([incoming, lengths, *self.optional_inputs.values()], name)
        self.num_units, self.engine = num_units, engine
        uniform = make_uniform_init(num_units)
        self.W_x = self.add_param(uniform, (self.input_shapes[0][1], 3 * num_units), "W_x")
        self.W_h = self.add_param(uniform, (num_units, 3 * num_units), "W_h")
        self.b_x = self.add_param(uniform, (3, num_units), "b_x", regularizable=False)
        self.b_h = self.add_param(uniform, (3, num_units), "b_h", regularizable=False)

    def get_output_shape_for(self, input_shapes: Sequence[tuple]) -> tuple:
        """Return (steps, num_units)."""
        return input_shapes[0][0], self.num_units

    def get_output_for(self, inputs: Tensors, **kwargs: Any) -> Tensor:
        """Return the hidden state after each step."""
        return self._build_recurrence(T.dot(inputs[0], self.W_x), *inputs[1:])

    def _build_recurrence(self, xW: Tensor, lengths: Tensor, *rest: Tensor) -> Tensor:
        optional = dict(zip(self.optional_inputs, rest, strict=True))
        if "constant" in optional:
            xW += optional["constant"][locate_steps(lengths)[0]]
        biases = [b[k] for b in (self.b_x, self.b_h) for k in range(3)]
        initial = [optional["initial"]] if "initial" in optional else None
        return recur(GRU, xW, lengths, self.W_h, biases, initial=initial, engine=self.engine).steps


class StateLayer(lasagne.layers.MergeLayer):
    """Select one hidden state per entry of `sequence_index`, giving shape (n, features).

    Parameters
    ----------
    states : Layer, shape (steps, features)
        The hidden states of the concatenated sequences.
    lengths : Layer, shape (sequences,)
        The number of steps in each sequence.
    sequence_index : Layer, shape (n,)
        The sequence from which to select each state.
    segments : Layer, shape (n, 2), optional
        (center, width) as fractions of the sequence. If given, the state at the segment's end is
        selected. Otherwise, the sequence's last state is.
    """

    def __init__(
        self, states: Any, lengths: Any, sequence_index: Any, segments: Any = None
    ) -> None:
        super().__init__([states, lengths, sequence_index] + ([segments] if segments else []))

    def get_output_shape_for(self, input_shapes: Sequence[tuple]) -> tuple:
        """Return (None, features)."""
        return None, input_shapes[0][1]

    def get_output_for(self, inputs: Tensors, **kwargs: Any) -> Tensor:
        """Return the selected states."""
        states, lengths, sequence_index, *segments = inputs
        step = lengths[sequence_index] - 1
        if segments:
            end = T.clip(segments[0][:, 0] + segments[0][:, 1] / 2, 0, 1 - EPSILON)
            step = T.clip(T.cast(lengths[sequence_index] * end, "int64"), 0, step)
        return states[compute_offsets(lengths)[sequence_index] + step]


class ContextLayer(lasagne.layers.MergeLayer):
    """Pool a video's encoding before, inside and after each segment, with a soft mask.

    For a segment (c, w) of a video of T_v steps, the weight of step t inside the segment is::

        sigmoid(scale * (t - T_v (c - w / 2))) - sigmoid(scale * (t - T_v (c + w / 2)))

    The output concatenates the three weighted means, and has shape (n, 3 * features).

    Parameters
    ----------
    v : Layer, shape (steps, features)
        The encodings v_t of the concatenated videos.
    lengths : Layer, shape (videos,)
        The number of steps in each video.
    video_index : Layer, shape (n,)
        The video of each segment.
    segments : Layer, shape (n, 2)
        (center, width), as fractions of the video.
    scale : float
        The slope of the mask's edges, per step.
    per_video : bool
        If true, `scale` is divided by T_v, so that it is the slope per video length.
    """

    def __init__(
        self,
        v: Any,
        lengths: Any,
        video_index: Any,
        segments: Any,
        scale: float,
        per_video: bool = False,
    ) -> None:
        super().__init__([v, lengths, video_index, segments])
        self.scale, self.per_video = scale, per_video

    def get_output_shape_for(self, input_shapes: Sequence[tuple]) -> tuple:
        """Return (None, 3 * features)."""
        return None, 3 * input_shapes[0][1]

    def get_output_for(self, inputs: Tensors, **kwargs: Any) -> Tensor:
        """Return the three weighted means of each segment."""
        v, lengths, video_index, segments = inputs
        t = T.cast(locate_steps(lengths)[1], v.dtype)
        T_v = T.cast(lengths[video_index], v.dtype)[:, None]
        c, w = segments[:, 0][:, None], segments[:, 1][:, None]
        scale = self.scale / T_v if self.per_video else self.scale
        alpha, beta = scale * (t - T_v * (c - w / 2)), scale * (t - T_v * (c + w / 2))

        # (segments, 3, steps)
        masks = T.stack([sigma(-alpha), sigma(alpha) - sigma(beta), sigma(beta)], axis=1)
        in_video = make_sequence_mask(lengths, video_index)[:, None, :]
        masks = (masks * in_video).reshape((-1, v.shape[0]))
        means = T.dot(masks, v) / (masks.sum(axis=1, keepdims=True) + EPSILON)
        return means.reshape((-1, self.output_shape[1]))


class AttentionLayer(lasagne.layers.MergeLayer):
    """Attend to one sequence per query, giving shape (n, features).

    The output for a query q is the mean of its sequence's f_t, weighted by the softmax over t of
    scale f_t W q / sqrt(query_features).

    Parameters
    ----------
    f : Layer, shape (steps, features)
        The outputs f_t of the concatenated sequences.
    lengths : Layer, shape (sequences,)
        The number of steps in each sequence.
    sequence_index : Layer, shape (n,)
        The sequence to which each query attends.
    query : Layer, shape (n, query_features)
        The queries.
    name : str
        The layer's name, which prefixes the name of W.
    scale : float, default 1
        A factor on the logits.
    """

    def __init__(
        self, f: Any, lengths: Any, sequence_index: Any, query: Any, name: str, scale: float = 1
    ) -> None:
        super().__init__([f, lengths, sequence_index, query], name)
        self.scale = scale
        units, self.query_units = self.input_shapes[0][1], self.input_shapes[3][1]
        self.W = self.add_param(make_uniform_init(units), (units, self.query_units), "W")

    def get_output_shape_for(self, input_shapes: Sequence[tuple]) -> tuple:
        """Return (None, features)."""
        return None, input_shapes[0][1]

    def get_output_for(self, inputs: Tensors, **kwargs: Any) -> Tensor:
        """Return the attention-weighted mean for each query."""
        f, lengths, sequence_index, q = inputs
        divisor = self.query_units**0.5 / self.scale
        scores = T.dot(T.dot(q, self.W.T) / divisor, f.T)  # (queries, steps)
        # Mask with switch. Theano may reassociate a sum, so adding -1e9 could round scores away.
        mask = make_sequence_mask(lengths, sequence_index)
        return T.dot(T.nnet.softmax(T.switch(mask, scores, -1e9)), f)


class BatchNormLayer(lasagne.layers.Layer):
    """Batch normalization with PyTorch's conventions. Lasagne 0.1 has no such layer.

    Parameters
    ----------
    incoming : Layer, shape (n, features)
        The input. The output has the same shape.
    name : str
        The layer's name, which prefixes the names of its parameters.
    """

    MOMENTUM, EPSILON = 0.1, 1e-5

    def __init__(self, incoming: Any, name: str) -> None:
        super().__init__(incoming, name)
        shape = self.input_shape[1:]
        self.gamma = self.add_param(init.Constant(1), shape, "gamma")
        self.beta = self.add_param(init.Constant(0), shape, "beta", regularizable=False)
        self.mean = self.add_param(init.Constant(0), shape, "mean", **NOT_TRAINABLE)
        self.variance = self.add_param(init.Constant(1), shape, "variance", **NOT_TRAINABLE)

    def get_output_for(
        self,
        x: Tensor,
        deterministic: bool = False,
        running_updates: dict | None = None,
        **kwargs: Any,
    ) -> Tensor:
        """Normalize `x` with the running statistics if `deterministic`, else with the batch's.

        In the second case, the Theano updates of the running statistics are added to the
        dictionary `running_updates`, if it is given.
        """
        mean, variance = self.mean, self.variance
        if not deterministic:
            mean = x.mean(axis=0)
            variance = T.sqr(x - mean).mean(axis=0)
            if running_updates is not None:
                n = T.cast(x.shape[0], x.dtype)
                estimates = {self.mean: mean, self.variance: variance * n / T.maximum(n - 1, 1)}
                for running, estimate in estimates.items():
                    running_updates[running] = running + self.MOMENTUM * (estimate - running)
        return self.gamma * (x - mean) / T.sqrt(variance + self.EPSILON) + self.beta


def make_uniform_init(fan_in: int) -> Any:
    """Return PyTorch's default initializer, U(-k, k) with k = 1 / sqrt(fan_in), as the authors'."""
    return init.Uniform(1 / np.sqrt(fan_in))


def build_linear_layer(incoming: Any, num_units: int, name: str, bias: bool = True) -> Any:
    """Build a dense layer without a nonlinearity."""
    uniform = make_uniform_init(incoming.output_shape[1])
    return L.DenseLayer(incoming, num_units, uniform, uniform if bias else None, None, name=name)


def build_embedding_layer(tokens: Any, n_tokens: int, num_units: int, name: str) -> Any:
    """Build the word embedding W_e of section B.2."""
    return L.EmbeddingLayer(tokens, n_tokens, num_units, init.Normal(1), name=name)


def build_integer_input(name: str) -> Any:
    """Build an input layer for an int64 vector of tokens, lengths or indices."""
    return L.InputLayer((None,), T.lvector(name), name)


def make_sequence_mask(lengths: Tensor, sequence_index: Tensor) -> Tensor:
    """Return an (n, steps) mask whose row i is true at the steps of `sequence_index[i]`."""
    return T.eq(sequence_index[:, None], locate_steps(lengths)[0][None, :])
