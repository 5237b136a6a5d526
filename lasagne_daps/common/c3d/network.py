"""C3D up to fc7, as Lasagne layers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lasagne_daps.common.backend import T, Tensor, lasagne, theano
from lasagne_daps.common.c3d import winograd
from lasagne_daps.common.c3d.architecture import (
    CLIP_SHAPE,
    CONVOLUTIONS,
    CROP_SIZE,
    DENSE_LAYERS,
    NO_POOL,
)
from lasagne_daps.common.functions import Function
from lasagne_daps.common.runtime import device
from lasagne_daps.common.video.constant_folding import fold_weight_transforms

ENGINES = ("winograd", "theano")


class Conv3DLayer(lasagne.layers.Layer):
    """A 3 x 3 x 3 cross-correlation with padding 1, followed by a ReLU and max pooling.

    Parameters
    ----------
    incoming : Layer or shape
        Of shape (clips, channels, time, height, width).
    num_filters : int
        The number of output channels.
    pool : {(1, 1, 1), (1, 2, 2), (2, 2, 2)}
        The pooling window. Output sizes round up, as in Caffe, so a last window may be partial.
    W, b : shared variable, array or callable
        Of shapes (num_filters, channels, 3, 3, 3) and (num_filters,). Filters are not flipped.
    engine : {"winograd", "theano"}
        "winograd" is our CPU kernel, which has no gradient. "theano" is Theano's differentiable
        `conv3d` and `pool_3d`, and is always used on a GPU.
    **kwargs
        Passed to `lasagne.layers.Layer`.
    """

    def __init__(
        self,
        incoming: Any,
        num_filters: int,
        pool: tuple[int, int, int] = NO_POOL,
        W: Any = lasagne.init.Normal(),  # noqa: B008
        b: Any = lasagne.init.Constant(),  # noqa: B008
        engine: str = "winograd",
        **kwargs: Any,
    ) -> None:
        super().__init__(incoming, **kwargs)
        if pool not in CONVOLUTIONS.values():
            raise ValueError(f"pool={pool} is not one of {sorted(set(CONVOLUTIONS.values()))}")
        if engine not in ENGINES:
            raise ValueError(f"engine={engine!r} is not one of {ENGINES}")
        self.num_filters, self.pool = num_filters, pool
        self.engine = "theano" if device.is_gpu_selected() else engine
        self.W = self.add_param(W, (num_filters, self.input_shape[1], 3, 3, 3), name="W")
        self.b = self.add_param(b, (num_filters,), name="b", regularizable=False)

    def get_output_shape_for(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return (clips, num_filters, time, height, width) after pooling."""
        volume = (n and -(-n // step) for n, step in zip(input_shape[2:], self.pool, strict=True))
        return (input_shape[0], self.num_filters, *volume)

    def get_output_for(self, input: Tensor, **kwargs: Any) -> Tensor:
        """Build the expression for the pooled activations."""
        if self.engine == "winograd":
            return winograd.apply_convolution(
                input, self.W, self.b, self.pool, self.input_shape[4] or CROP_SIZE
            )
        output = T.nnet.conv3d(input, self.W, border_mode="half", filter_flip=False)
        if self.pool != NO_POOL:
            output = T.signal.pool.pool_3d(output, self.pool, ignore_border=False)
        # The bias and the ReLU commute with max pooling, and are cheaper after it.
        return T.maximum(output + self.b.dimshuffle("x", 0, "x", "x", "x"), 0)


def build_c3d(
    weights: Sequence[np.ndarray], clips: Tensor | None = None, engine: str = "winograd"
) -> dict[str, lasagne.layers.Layer]:
    """Build C3D up to fc7, with `weights` as its parameters. The arrays are not copied.

    Parameters
    ----------
    weights : sequence of arrays
        W and b of each layer, from `read_weights`. Their shapes set the layers' sizes.
    clips : (clips, 3, 16, 112, 112) tensor, optional
        The input: BGR values from 0 to 255, minus the mean. By default, a new variable.
    engine : {"winograd", "theano"}, default "winograd"
        "winograd" is a fast CPU kernel without a gradient. "theano" is differentiable.

    Returns
    -------
    dict of str to Layer
        "input", "conv1" to "conv5b" (each including its pooling), "fc6" and "fc7". With the
        published weights, the output of "fc7" has shape (clips, 4096).

    Examples
    --------
    >>> from lasagne_daps.common.c3d.architecture import get_parameter_shapes
    >>> weights = [np.zeros(shape, np.float32) for shape in get_parameter_shapes((8,) * 10)]
    >>> build_c3d(weights)["fc7"].output_shape
    (None, 8)
    """
    clips = T.ftensor5("clips") if clips is None else clips
    layer = lasagne.layers.InputLayer((None, *CLIP_SHAPE), clips, name="input")
    layers = {"input": layer}
    for name, W, b in zip((*CONVOLUTIONS, *DENSE_LAYERS), weights[::2], weights[1::2], strict=True):
        params = {k: theano.shared(v, f"{name}.{k}", borrow=True) for k, v in (("W", W), ("b", b))}
        if name in DENSE_LAYERS:
            layer = lasagne.layers.DenseLayer(layer, len(b), name=name, **params)
        else:
            layer = Conv3DLayer(
                layer, len(b), CONVOLUTIONS[name], engine=engine, name=name, **params
            )
        layers[name] = layer
    return layers


def compile_fc7(weights: Sequence[np.ndarray]) -> Function:
    """Compile a function from (clips, 3, 16, 112, 112) to fc7, with constant weights."""
    clips = T.ftensor5("clips")
    fc7 = lasagne.layers.get_output(build_c3d(weights, clips)["fc7"])
    return Function([clips], fold_weight_transforms(fc7, winograd.TransformFilters))
