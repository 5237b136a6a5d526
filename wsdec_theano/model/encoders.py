"""The video and sentence encoders (Eq. 20 and 21)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lasagne_daps.common.backend import T, Tensor, lasagne
from lasagne_daps.common.nn.dropout import DropoutLayer
from lasagne_daps.common.recurrence.ragged import locate_steps
from lasagne_daps.common.runtime import device
from wsdec_theano.layers import GRULayer, L, build_linear_layer
from wsdec_theano.recipes import Settings


class Encoder(NamedTuple):
    """The layers of an encoder with hidden size H."""

    outputs: Any  # (steps, H): v_t or c_t
    states: list[Any]  # (steps, H) for each GRU layer: h_t
    lengths: Any  # (sequences,)


class TokenSharingGRULayer(GRULayer):
    """A GRU that, on a CPU, computes x W_x once per distinct token if x is word embeddings."""

    def get_output_for(self, inputs: Sequence[Tensor], **kwargs: Any) -> Tensor:
        """Return the hidden state after each step."""
        x, *other_inputs = inputs
        is_lookup = x.owner and isinstance(x.owner.op, T.subtensor.AdvancedSubtensor1)
        if not is_lookup or self.engine != "fused" or device.is_gpu_selected():
            return super().get_output_for(inputs, **kwargs)
        W_e, tokens = x.owner.inputs
        distinct, inverse = T.extra_ops.Unique(return_inverse=True)(tokens)
        return self._build_recurrence(T.dot(W_e[distinct], self.W_x)[inverse], *other_inputs)


def build_gru_stack(
    x: Any,
    lengths: Any,
    settings: Settings,
    name: str,
    initial: Sequence[Any] = (),
    constant: Any = None,
) -> Encoder:
    """Stack `settings.depth` GRU layers, with dropout between them.

    `initial` holds each layer's initial state. Only the first layer receives `constant`.
    """
    states: list[Any] = []
    for level in range(settings.depth):
        if level:
            x, constant = DropoutLayer(states[-1], settings.dropout, f"{name}{level}"), None
        h_0 = initial[level] if initial else None
        states.append(
            TokenSharingGRULayer(
                x, lengths, settings.width, h_0, constant, settings.engine, f"{name}{level}"
            )
        )
    return Encoder(states[-1], states, lengths)


def build_video_encoder(x: Any, lengths: Any, settings: Settings, name: str) -> Encoder:
    """Build the GRU encoder of Eq. 20, or a linear map of each step's features and position."""
    if settings.encoder == "linear":
        with_position = L.ConcatLayer([x, PositionLayer(lengths)])
        v = build_linear_layer(with_position, settings.width, f"{name}_linear")
        return Encoder(v, [v] * settings.depth, lengths)
    encoder = build_gru_stack(x, lengths, settings, name)
    if not settings.residual:
        return encoder
    shortcut = build_linear_layer(x, settings.width, f"{name}_residual", bias=False)
    return encoder._replace(outputs=L.ElemwiseSumLayer([encoder.outputs, shortcut]))


class PositionLayer(lasagne.layers.Layer):
    """Encode each step's relative position t in (0, 1) as (2 t - 1, cos 2 pi t, sin 2 pi t)."""

    # At amplitude 1, three values would be negligible beside hundreds of standardized features.
    AMPLITUDE = 6

    def get_output_shape_for(self, input_shape: tuple) -> tuple:
        """Return (None, 3)."""
        return None, 3

    def get_output_for(self, lengths: Tensor, **kwargs: Any) -> Tensor:
        """Map the (sequences,) lengths to a (steps, 3) encoding."""
        sequence_index, step = locate_steps(lengths)
        two_pi = lasagne.utils.floatX(2 * np.pi)
        dtype = two_pi.dtype.name
        t = (T.cast(step, dtype) + 0.5) / T.cast(lengths[sequence_index], dtype)
        return self.AMPLITUDE * T.stack([2 * t - 1, T.cos(two_pi * t), T.sin(two_pi * t)], axis=1)
