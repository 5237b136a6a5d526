"""Dropout whose masks are a function of an input seed, so that a resumed run repeats them."""

import zlib
from typing import Any

import numpy as np

from lasagne_daps.common.backend import Tensor, lasagne, theano
from lasagne_daps.common.runtime.ops import DropoutMask


class DropoutLayer(lasagne.layers.Layer):
    """Sets each input to zero with probability `p`, and divides the others by 1 - p.

    The keywords of `lasagne.layers.get_output` select the masks:

    - none: new masks at each call;
    - `seed=<integer scalar>`: masks that are a function of the seed and `name`;
    - `seed=None`: no dropout, while other layers still behave as in training;
    - `deterministic=True`: no dropout.

    Parameters
    ----------
    incoming : Layer or tuple
        The input layer or its shape. The output has the same shape.
    p : float
        The dropout probability.
    name : str
        The layer's name. Layers with different names have independent masks.
    """

    def __init__(self, incoming: Any, p: float, name: str) -> None:
        super().__init__(incoming, name)
        self.p = p

    def get_output_for(self, x: Tensor, deterministic: bool = False, **kwargs: Any) -> Tensor:
        """Return `x` times a dropout mask."""
        if deterministic or not self.p or kwargs.get("seed", 0) is None:
            return x
        if (seed := kwargs.get("seed")) is None:
            seed = theano.shared(np.int64(lasagne.random.get_rng().randint(2**31)))
            seed.default_update = seed + 1
        salt = zlib.crc32(self.name.encode())
        return x * DropoutMask(self.p, salt, x.ndim, x.dtype)(seed, x.shape)
