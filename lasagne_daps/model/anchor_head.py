"""The head for `readout=anchored`: each of the K outputs reads the states around its anchor."""

from typing import Any

from lasagne_daps.common.backend import T, Tensor, lasagne

init = lasagne.init
# An output of 1 moves a boundary by this fraction of the anchor's length.
OFFSET_SCALE = 0.25


class AnchoredReadoutLayer(lasagne.layers.Layer):
    """Predict a center, a length and a confidence logit for each anchor, as (windows, K, 3).

    A two-layer perceptron, shared by all anchors, reads the LSTM states at an anchor's start, at
    its end, and averaged over it. It scores the anchor and offsets both of its boundaries.

    Parameters
    ----------
    incoming : Layer
        The LSTM states, of shape (windows, N, H).
    anchors : shared variable, shape (K, 2)
        Centers and lengths, as fractions of the window.
    num_units : int
        The size of the hidden layer.
    b_logit : float
        The initial bias of the confidence logit.
    name : str
        The prefix of the parameters' names.
    """

    def __init__(
        self, incoming: Any, anchors: Tensor, num_units: int, b_logit: float, name: str
    ) -> None:
        super().__init__(incoming, name)
        self.anchors, self.num_units = anchors, num_units
        self.K = len(anchors.get_value())
        self.W = self.add_param(init.GlorotUniform(), (self.input_shape[2], 3 * num_units), "W")
        self.W_anchor = self.add_param(init.Normal(0.3), (3, num_units), "W_anchor")
        self.W_out = self.add_param(init.Normal(0.01), (num_units, 3), "W_out")
        b_out = lasagne.utils.floatX([0, 0, b_logit])
        self.b_out = self.add_param(b_out, (3,), "b_out", regularizable=False)

    def get_output_shape_for(self, input_shape: tuple) -> tuple:
        """Return (windows, K, 3)."""
        return input_shape[0], self.K, 3

    def get_output_for(self, states: Tensor, **kwargs: Any) -> Tensor:
        """Compute each anchor's center, length and logit from the LSTM states."""
        (_, N, H), K, units = self.input_shape, self.K, self.num_units
        center, length = self.anchors[:, 0], self.anchors[:, 1]
        projected = T.dot(states.reshape((-1, H)), self.W).reshape((-1, N * 3, units))
        by_step = projected.dimshuffle(1, 0, 2).reshape((N * 3, -1))
        pooled = T.dot(self._build_pooling_matrix(), by_step)
        geometry = T.stack([T.ones_like(length), T.log(length) + 1.5, 2 * center - 1], axis=1)
        hidden = pooled.reshape((K, -1, units)) + T.dot(geometry, self.W_anchor)[:, None, :]
        output = T.dot(T.maximum(hidden, 0).reshape((-1, units)), self.W_out) + self.b_out
        output = output.reshape((K, -1, 3)).dimshuffle(1, 0, 2)
        d_start, d_end = (output[:, :, i] * OFFSET_SCALE * length for i in range(2))
        return T.stack(
            [center + (d_start + d_end) / 2, length + d_end - d_start, output[:, :, 2]], axis=2
        )

    def _build_pooling_matrix(self) -> Tensor:
        """Build the (K, N * 3) weights of each step in each anchor's start, end and interior."""
        N = self.input_shape[1]
        center, half = N * self.anchors[:, :1], N * self.anchors[:, 1:] / 2
        start, end = (T.addbroadcast(edge, 1) for edge in (center - half, center + half))
        step = T.arange(N, dtype=self.anchors.dtype)
        at_start, at_end = (T.maximum(1 - abs(step + 0.5 - edge), 0) for edge in (start, end))
        inside = T.maximum(T.minimum(step + 1, end) - T.maximum(step, start), 0)
        weights = T.stack([at_start, at_end, inside], axis=2)
        return (weights / T.maximum(weights.sum(axis=1, keepdims=True), 1e-6)).flatten(2)
