"""The DAPs network (S, C) = f(v; theta): an LSTM over a window, and two heads."""

from typing import Any

import numpy as np

from lasagne_daps.common.backend import T, Tensor, lasagne, theano
from lasagne_daps.common.nn.dropout import DropoutLayer
from lasagne_daps.common.nn.normalization import StandardizeLayer
from lasagne_daps.model.anchor_head import AnchoredReadoutLayer
from lasagne_daps.model.layers import PeepholeLSTMLayer
from lasagne_daps.recipes import Settings

L, init = lasagne.layers, lasagne.init
# The initial confidence: roughly the fraction of anchors that match an action.
POSITIVE_PRIOR = 0.02


class Network:
    """The Lasagne layers of a DAPs model.

    Parameters
    ----------
    settings : Settings
        The architecture and the seed of the initial weights.
    n_features : int
        The dimension of the feature vectors.
    anchors : ndarray, shape (K, 2), optional
        Centers and lengths, as fractions of T. The default is zeros, to be set from a checkpoint.

    Attributes
    ----------
    steps : InputLayer, shape (steps, input dimension)
        A table of distinct steps.
    index : InputLayer, shape (windows, N)
        Each window's indices into `steps`.
    location : Layer, shape (windows, 2 K)
        The center and length of each segment in turn, as fractions of T.
    logit, confidence : Layer, shape (windows, K)
        Each segment's confidence, before and after the sigmoid.
    anchors : shared variable, shape (K, 2)
    """

    def __init__(
        self, settings: Settings, n_features: int, anchors: np.ndarray | None = None
    ) -> None:
        K, scaled = settings.K, settings.init == "scaled"
        anchors = lasagne.utils.floatX(np.zeros((K, 2)) if anchors is None else anchors)
        self.anchors = theano.shared(anchors, "anchors")
        lasagne.random.set_rng(np.random.RandomState(settings.seed))

        input_dim = n_features + 2 * len(settings.similarity_lags)
        self.steps = L.InputLayer((None, input_dim), name="steps")
        self.index = L.InputLayer((None, settings.N), T.lmatrix("index"))
        h = self._build_encoder(settings)
        b_logit = float(np.log(POSITIVE_PRIOR / (1 - POSITIVE_PRIOR))) if scaled else 0
        if settings.readout == "anchored":
            head = AnchoredReadoutLayer(h, self.anchors, settings.readout_width, b_logit, "readout")
            self.location = L.FlattenLayer(L.SliceLayer(head, slice(0, 2), axis=2))
            self.logit = L.SliceLayer(head, 2, axis=2)
        else:
            b = anchors.flatten() if scaled else init.Constant(0)
            self.location = L.DenseLayer(h, 2 * K, b=b, nonlinearity=None, name="location")
            self.logit = L.DenseLayer(
                h, K, b=init.Constant(b_logit), nonlinearity=None, name="confidence"
            )
        if settings.location_head == "relu":
            self.location = L.NonlinearityLayer(self.location, lasagne.nonlinearities.rectify)
        self.confidence = L.NonlinearityLayer(self.logit, lasagne.nonlinearities.sigmoid)

    def _build_encoder(self, settings: Settings) -> Any:
        """Build the LSTM stack. It outputs its last state, or all states for `readout=anchored`."""
        h = StandardizeLayer(self.steps, "input") if settings.standardize else self.steps
        h = DropoutLayer(h, settings.input_dropout, "input")
        directions = (
            {"lstm": False, "reversed": True} if settings.bidirectional else {"lstm": False}
        )
        for level in range(settings.depth):
            layers = [
                PeepholeLSTMLayer(
                    h,
                    settings.width,
                    index=None if level else self.index,
                    only_return_final=level == settings.depth - 1 and settings.readout == "last",
                    backwards=backwards,
                    peepholes=settings.peepholes,
                    grad_clipping=settings.grad_clipping,
                    engine=settings.engine,
                    name=f"{name}{level}",
                    **_get_lstm_initializers(settings),
                )
                for name, backwards in directions.items()
            ]
            h = L.ConcatLayer(layers, axis=len(layers[0].output_shape) - 1)
            h = DropoutLayer(h, settings.dropout, f"states{level}")
        return h

    @property
    def inputs(self) -> list[Tensor]:
        """The input variables of `steps` and `index`."""
        return [self.steps.input_var, self.index.input_var]

    def get_params(self, **tags: bool) -> list[Tensor]:
        """Return the parameters with these `tags`, as `lasagne.layers.get_all_params` does."""
        return L.get_all_params([self.location, self.logit], **tags)

    def get_weights(self) -> dict[str, Tensor]:
        """Return the shared variables that a checkpoint stores, by name."""
        return {variable.name: variable for variable in [*self.get_params(), self.anchors]}


def _get_lstm_initializers(settings: Settings) -> dict[str, Any]:
    """Return one layer's initializers. `init=scaled` leaves the gates unsaturated."""
    scaled = settings.init == "scaled"
    b = np.zeros((4, settings.width), theano.config.floatX)
    b[1] = scaled + settings.forget_bias
    return {"W": init.GlorotUniform(), "b": b} if scaled else {"b": b}
