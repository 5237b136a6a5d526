"""The settings of DAPs, and its three recipes. The defaults are the `paper` recipe."""

from dataclasses import dataclass
from typing import Any, Literal

from lasagne_daps.common.errors import InputError
from lasagne_daps.common.runs.settings import BaseSettings, define_setting, format_value

# The released code pools features that are this many frames apart.
POOLED_SPACING = 8
# As the value of T, K or `scales`, this means: compute it from the training set.
FIT = 0
MIN_SCALE, MAX_SCALE = 0.25, 64


@dataclass(frozen=True)
class Settings(BaseSettings):
    """The immutable settings with which a DAPs model is built, trained and run.

    The table in docs/daps.md gives each setting's meaning and its value in each of the `RECIPES`.

    Parameters
    ----------
    seed, epochs, engine
        The settings that DAPs shares with WS-DEC.
    T, N, K, scales, anchors
        The windows and the anchors.
    step_input, standardize, similarity_lags
        The network's input.
    depth, width, peepholes, bidirectional, readout, readout_width, location_head
        The LSTM and the heads.
    alpha, location_loss, location_mask, loss_scale, class_weights
        The loss, Eq. 2.
    location_target, confidence_target, match_tiou, anchor_match, ambiguous_positive
        The training targets.
    training_windows, training_stride, batch, least_batches, run_length
        The training batches.
    optimizer, learning_rate, init, forget_bias, grad_clipping
        The optimization.
    input_dropout, dropout, weight_decay, averaging, validation, keep, cross_validate
        Regularization and model selection.
    window_stride, end_of_video, decoding, nms, soft_nms, min_score
        Inference. These can be changed without retraining.

    Examples
    --------
    >>> settings = Settings().override("T=256 nms=0.5")
    >>> settings.T, settings.step, settings.nms
    (256, 8, 0.5)
    """

    NETWORK = (
        *("T", "N", "K", "depth", "width", "peepholes", "step_input", "standardize"),
        *("similarity_lags", "location_head", "bidirectional", "readout", "readout_width"),
    )

    # Network.
    T: int = define_setting(512, "frames per window; 0 computes it from the data", 0, 65_536)
    N: int = define_setting(32, "LSTM steps per window", 1, 1024)
    K: int = define_setting(
        64,
        "number of anchors, and of segments predicted per window; 0 computes it from the data",
        0,
        4096,
    )
    anchors: Literal["kmeans", "grid"] = define_setting(
        "kmeans", "anchors are k-means clusters of the actions, or a regular grid"
    )
    depth: int = define_setting(1, "number of LSTM layers", 1, 8)
    width: int = define_setting(256, "hidden units per LSTM layer", 1, 4096)
    peepholes: bool = define_setting(True, "include the peephole terms w_c of Eq. 1")
    step_input: Literal["sampled", "pooled"] = define_setting(
        "sampled",
        "a step's input is one feature vector, or the L2-normalized mean of vectors 8 frames apart",
    )
    standardize: bool = define_setting(
        True, "center and scale the input by the training set's statistics", absent=False
    )
    similarity_lags: tuple[int, ...] = define_setting(
        (),
        "append to each step its cosine similarity with the features this many steps before and "
        "after it",
        1,
        256,
    )
    location_head: Literal["linear", "relu"] = define_setting(
        "linear", "nonlinearity of the predicted centers and lengths"
    )
    bidirectional: bool = define_setting(
        False, "add a second LSTM that reads each window backwards"
    )
    readout: Literal["last", "anchored"] = define_setting(
        "last", "the heads read the LSTM's last state, or the states around each anchor"
    )
    readout_width: int = define_setting(64, "hidden units of the anchored readout", 1, 4096)
    scales: tuple[float, ...] = define_setting(
        (1.0,), "window lengths, as multiples of T; 0 computes them from the data", 0, MAX_SCALE
    )

    # Eq. 2.
    alpha: float = define_setting(30.0, "weight of L_match relative to L_conf in Eq. 2")
    location_target: Literal["anchor", "matched", "assigned"] = define_setting(
        "anchor",
        "regression target of an output: its anchor, the action that its anchor matches, or the "
        "action that Eq. 2's exact assignment gives it",
    )
    location_loss: Literal["squared", "overlap"] = define_setting(
        "squared", "L_match is Eq. 2's squared distance, or 1 - tIoU"
    )
    confidence_target: Literal["label", "recall"] = define_setting(
        "label",
        "target of a confidence: whether its anchor matches an action, or the fraction of Eq. 3's"
        " thresholds that its segment passes",
    )
    location_mask: Literal["own", "modulo"] = define_setting(
        "own", "in L_match, label k masks the outputs of anchor k, or label j mod K masks output j"
    )
    loss_scale: Literal["sum", "mean"] = define_setting(
        "sum", "Eq. 2 sums over anchors, or averages over them with probabilities clipped at 1e-7"
    )
    class_weights: bool = define_setting(
        False, "in L_conf, weight the majority label by minority count / majority count"
    )
    match_tiou: float = define_setting(
        0.5, "tIoU threshold for an anchor to match an action", 0.01, 1
    )
    anchor_match: Literal["inclusive", "strict"] = define_setting(
        "inclusive", "whether a tIoU of exactly `match_tiou` is a match"
    )
    ambiguous_positive: bool = define_setting(
        False, "train on THUMOS14's Ambiguous intervals as actions"
    )

    # Training.
    epochs: int = define_setting(5, "passes over the training windows", 0, 100_000)
    least_batches: int = define_setting(
        1, "minimum batches per epoch; a small data set's windows are repeated", 1, 100_000
    )
    training_windows: Literal["grid", "balanced"] = define_setting(
        "grid",
        "train on every window on the feature grid, or on a sample balanced by overlap with "
        "actions",
    )
    optimizer: Literal["adam", "adagrad"] = define_setting("adam", "Lasagne's update rule")
    learning_rate: float = define_setting(2e-3, "the optimizer's learning rate")
    batch: int = define_setting(256, "windows per optimizer step", 1, 65_536)
    run_length: int = define_setting(16, "consecutive windows that are shuffled as a unit", 1)
    init: Literal["scaled", "lasagne"] = define_setting(
        "scaled",
        "Glorot weights with the location bias set to the anchors, or Lasagne's default "
        "initializers",
    )
    forget_bias: float = define_setting(
        0.0, "added to the forget gate's initial bias, which is 1 with `init=scaled` and else 0"
    )
    grad_clipping: float = define_setting(
        25.0, "bound on the gradients of the LSTM's gates; 0 disables clipping"
    )
    training_stride: int = define_setting(
        1, "each epoch uses every n-th window, from a random offset", 1
    )
    input_dropout: float = define_setting(0.0, "dropout probability of the input features", 0, 0.95)
    dropout: float = define_setting(0.0, "dropout probability of the LSTM's outputs", 0, 0.95)
    weight_decay: float = define_setting(
        0.0, "L2 penalty: this value times each non-bias weight is added to its gradient"
    )
    averaging: float = define_setting(
        0.99,
        "decay of the exponential moving average of the weights, which is the saved model; 0 "
        "disables it",
        0,
        0.9999,
    )
    validation: float = define_setting(
        0.1, "fraction of the training videos held out for validation", 0, 0.9
    )
    keep: Literal["best", "last"] = define_setting(
        "best", "save the epoch with the best held-out AR@100, or the last epoch"
    )
    cross_validate: bool = define_setting(
        False,
        "if the validation videos have few actions, cross-validate the detector, and let it score "
        "sliding windows in place of the proposals",
    )

    # Inference.
    window_stride: int = define_setting(
        64, "frames between windows at inference (the paper's delta); 0 means T / 8", inference=True
    )
    end_of_video: Literal["cover", "pad", "drop"] = define_setting(
        "cover",
        "`cover` adds a window for each video's last frames; `pad` adds one only to a video under"
        " T frames; `drop` skips such a video",
        inference=True,
    )
    decoding: Literal["clamped", "released"] = define_setting(
        "clamped",
        "round segments and clamp them to the video, or use the released code's arithmetic",
        inference=True,
    )
    nms: float = define_setting(
        0.7,
        "drop a proposal whose tIoU with a higher-scoring one exceeds this",
        0,
        1,
        inference=True,
    )
    soft_nms: float = define_setting(
        0.0, "sigma of Soft-NMS, for overlaps below `nms`; 0 disables it", inference=True
    )
    min_score: float = define_setting(
        0.0,
        "drop proposals below this score; if that leaves none, a video keeps its top ten",
        0,
        1,
        inference=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.T % self.N:
            raise InputError(f"settings T={self.T} N={self.N}: T must be a multiple of N")
        pooled, auto_scales = self.step_input == "pooled", self.scales == (FIT,)
        if pooled and self.T != FIT and self.T // POOLED_SPACING - 2 < self.N:
            raise InputError(
                f"settings T={self.T} N={self.N}: a window has too few feature vectors for "
                "step_input=pooled; decrease N"
            )
        if not auto_scales and (
            min(self.scales, default=0) < MIN_SCALE or (pooled and self.scales != (1,))
        ):
            raise InputError(
                f"setting scales={format_value(self.scales)}: give one or more values of at least "
                f"{MIN_SCALE}; step_input=pooled requires scales=1"
            )

    def get_network_settings(self) -> dict[str, Any]:
        """Return the settings that define the architecture, which trained weights depend on.

        Returns
        -------
        dict
            The value of each setting in `NETWORK`.
        """
        return {name: getattr(self, name) for name in self.NETWORK}

    @property
    def step(self) -> int:
        """The frames per LSTM step."""
        return self.T // self.N

    @property
    def spacing(self) -> int:
        """The frames between the feature vectors that a window reads."""
        return POOLED_SPACING if self.step_input == "pooled" else self.step


RECIPES = {
    "paper": Settings(),
    "released": Settings(
        step_input="pooled",
        standardize=False,
        location_head="relu",
        location_mask="modulo",
        loss_scale="mean",
        class_weights=True,
        anchor_match="strict",
        ambiguous_positive=True,
        training_windows="balanced",
        optimizer="adagrad",
        run_length=1,
        init="lasagne",
        averaging=0,
        keep="last",
        end_of_video="drop",
        decoding="released",
        # Inferred from the statistics of the published weights; see docs/daps.md.
        forget_bias=5.0,
        alpha=1.0,
        learning_rate=1e-3,
        batch=64,
        training_stride=32,
        least_batches=200,
    ),
    "tuned": Settings(
        T=FIT,
        K=FIT,
        depth=2,
        width=64,
        similarity_lags=(1, 2, 3, 4),
        bidirectional=True,
        readout="anchored",
        readout_width=32,
        scales=(FIT,),
        alpha=0.3,
        location_target="matched",
        location_loss="overlap",
        confidence_target="recall",
        ambiguous_positive=True,
        epochs=10,
        least_batches=40,
        learning_rate=3e-3,
        batch=64,
        run_length=2,
        training_stride=8,
        input_dropout=0.5,
        dropout=0.2,
        averaging=0.995,
        validation=0.05,
        keep="last",
        cross_validate=True,
        window_stride=0,
        nms=0.8,
        soft_nms=3,
        min_score=0.01,
    ),
}
