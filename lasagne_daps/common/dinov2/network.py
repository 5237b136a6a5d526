"""DINOv2's vision transformer, as Lasagne layers. Tokens have shape (images, tokens, d)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lasagne_daps.common.backend import T, Tensor, lasagne, theano
from lasagne_daps.common.dinov2 import fused
from lasagne_daps.common.dinov2.weights import HEAD_DIM, PATCH_SIZE, Weights, get_grid_size
from lasagne_daps.common.functions import Function
from lasagne_daps.common.runtime import device
from lasagne_daps.common.video.constant_folding import fold_weight_transforms

ENGINES = ("fused", "theano")
# With this gain, the middle and the final features of a real video vary about equally over time.
MIDDLE_GAIN = 10


class _PretrainedLayer(lasagne.layers.Layer):
    """A layer whose parameters, `p`, are the named `arrays`, without a copy."""

    def __init__(self, incoming: Any, arrays: Mapping[str, np.ndarray], name: str) -> None:
        super().__init__(incoming, name)
        self.p = {
            key: self.add_param(
                theano.shared(array, f"{name}.{key}", borrow=True),
                array.shape,
                regularizable=key.startswith("W"),
            )
            for key, array in arrays.items()
        }


class EmbeddingLayer(_PretrainedLayer):
    """Maps (images, 3, size, size) to a class token and patch tokens, plus position embeddings."""

    def get_output_shape_for(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return (images, tokens, d)."""
        return (input_shape[0], *self.p["positions"].get_value(borrow=True).shape)

    def get_output_for(self, input: Tensor, **kwargs: Any) -> Tensor:
        """Build the expression for the tokens."""
        p, n, grid_size = self.p, input.shape[0], self.input_shape[2] // PATCH_SIZE
        patches = input.reshape((n, 3, grid_size, PATCH_SIZE, grid_size, PATCH_SIZE))
        patches = patches.dimshuffle(0, 2, 4, 1, 3, 5)
        tokens = T.dot(patches.reshape((-1, 3 * PATCH_SIZE**2)), p["W"]) + p["b"]
        cls = T.alloc(p["cls"], n, 1, p["cls"].shape[0])
        return T.concatenate([cls, tokens.reshape((n, grid_size**2, -1))], axis=1) + p["positions"]


class BlockLayer(_PretrainedLayer):
    """A transformer block: x += scale1 * attention(norm(x)), then x += scale2 * mlp(norm(x)).

    `engine="fused"` is our CPU kernel, which has no gradient. `engine="theano"` builds
    differentiable Theano expressions, and is always used on a GPU.
    """

    def __init__(
        self, incoming: Any, arrays: Mapping[str, np.ndarray], name: str, engine: str = "fused"
    ) -> None:
        super().__init__(incoming, arrays, name)
        if engine not in ENGINES:
            raise ValueError(f"engine={engine!r} is not one of {ENGINES}")
        self.engine = "theano" if device.is_gpu_selected() else engine

    def get_output_for(self, input: Tensor, **kwargs: Any) -> Tensor:
        """Build the expression for the block's output."""
        p, (_, tokens, d) = self.p, self.input_shape
        if self.engine == "fused":
            return fused.apply_block(input, p)
        x, heads = input.reshape((-1, d)), d // HEAD_DIM

        qkv = T.dot(apply_layer_norm(x, p["gain1"], p["shift1"]), p["W_qkv"]) + p["b_qkv"]
        qkv = qkv.reshape((-1, tokens, 3, heads, HEAD_DIM)).dimshuffle(2, 0, 3, 1, 4)
        # One (tokens, HEAD_DIM) matrix for each image and head.
        q, k, v = (qkv[i].reshape((-1, tokens, HEAD_DIM)) for i in range(3))
        scores = T.batched_dot(q, k.dimshuffle(0, 2, 1)) * np.float32(HEAD_DIM**-0.5)
        weights = T.exp(scores - scores.max(2, keepdims=True))
        out = T.batched_dot(weights, v) / weights.sum(2, keepdims=True)
        out = out.reshape((-1, heads, tokens, HEAD_DIM)).dimshuffle(0, 2, 1, 3).reshape((-1, d))
        x += p["scale1"] * (T.dot(out, p["W_o"]) + p["b_o"])

        hidden = T.dot(apply_layer_norm(x, p["gain2"], p["shift2"]), p["W_up"]) + p["b_up"]
        hidden *= (1 + T.erf(hidden * np.float32(0.5**0.5))) / 2
        x += p["scale2"] * (T.dot(hidden, p["W_down"]) + p["b_down"])
        return x.reshape((-1, tokens, d))


class NormLayer(_PretrainedLayer):
    """Layer normalization of each token."""

    def get_output_for(self, input: Tensor, **kwargs: Any) -> Tensor:
        """Build the expression for the normalized tokens."""
        return apply_layer_norm(input, self.p["gain"], self.p["shift"])


class PoolLayer(lasagne.layers.Layer):
    """Concatenates the class token and the mean patch token, as DINOv2's linear probes do."""

    def get_output_shape_for(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return (images, 2 d)."""
        return (input_shape[0], 2 * input_shape[2])

    def get_output_for(self, input: Tensor, **kwargs: Any) -> Tensor:
        """Build the expression for the feature vectors."""
        return T.concatenate([input[:, 0], input[:, 1:].mean(1)], axis=1)


def apply_layer_norm(x: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    """Normalize the last axis to mean 0 and variance 1, and then apply `gain` and `shift`."""
    x = x - x.mean(-1, keepdims=True)
    return x / T.sqrt(T.sqr(x).mean(-1, keepdims=True) + np.float32(1e-6)) * gain + shift


def build_dinov2(
    weights: Weights, pictures: Tensor | None = None, engine: str = "fused"
) -> dict[str, lasagne.layers.Layer]:
    """Build DINOv2, with `weights` as its parameters. The arrays are not copied.

    Parameters
    ----------
    weights : dict
        The result of `lasagne_daps.common.dinov2.weights.read_weights`.
    pictures : (images, 3, size, size) tensor, optional
        The input: RGB values, standardized with ImageNet's mean and standard deviation, at the
        `image_size` of `weights`. By default, a new variable.
    engine : {"fused", "theano"}, default "fused"
        "fused" is a fast CPU kernel without a gradient. "theano" is differentiable.

    Returns
    -------
    dict of str to Layer
        "input"; "embedding", "block0", "block1", ... and "norm", whose outputs are tokens of shape
        (images, tokens, d); and "rows", the feature vectors, of shape (images, 2 d).
    """
    pictures = T.ftensor4("pictures") if pictures is None else pictures
    image_size = get_grid_size(weights) * PATCH_SIZE
    input_shape = (None, 3, image_size, image_size)
    layers = {"input": lasagne.layers.InputLayer(input_shape, pictures, name="input")}
    layer = layers["embedding"] = EmbeddingLayer(layers["input"], weights["embedding"], "embedding")
    for name in (name for name in weights if name.startswith("block")):
        layer = layers[name] = BlockLayer(layer, weights[name], name, engine)
    layers["norm"] = NormLayer(layer, weights["norm"], "norm")
    layers["rows"] = PoolLayer(layers["norm"], name="rows")
    return layers


def compile_encoder(weights: Weights, with_middle: bool = False) -> Function:
    """Compile a function from (images, 3, size, size) to (images, 2 d), with constant weights.

    `with_middle` appends the pooled tokens from half the depth, which gives (images, 4 d).
    """
    images = T.ftensor4("images")
    layers = build_dinov2(weights, images)
    output = layers["rows"]
    if with_middle:
        n_blocks, ones = len(weights) - 2, np.ones_like(weights["norm"]["gain"])
        norm = {"gain": MIDDLE_GAIN * ones, "shift": 0 * ones}
        tokens = NormLayer(layers[f"block{(n_blocks - 1) // 2}"], norm, "middle_norm")
        output = lasagne.layers.ConcatLayer([output, PoolLayer(tokens)])
    features = lasagne.layers.get_output(output)
    return Function([images], fold_weight_transforms(features, fused.PackWeights))
