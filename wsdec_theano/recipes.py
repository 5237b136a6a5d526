"""The settings and recipes of WS-DEC. The defaults are the `paper` recipe."""

from dataclasses import dataclass, replace
from typing import Literal

from lasagne_daps.common.errors import InputError
from lasagne_daps.common.runs.settings import BaseSettings, define_setting

# The frames per time step (delta in section B.1). Features with a larger stride are not resampled.
FRAMES_PER_STEP = 16
# The value of a setting in epochs that `schedule.Schedule` derives from a setting in steps.
AUTO = -1


@dataclass(frozen=True)
class Settings(BaseSettings):
    """The architecture, training schedule and inference options of a WS-DEC model.

    Each field is a keyword parameter. `wsdec settings` and docs/wsdec.md list them all, with their
    meanings and their values in each recipe. Instances are immutable; `override` returns a copy.

    Examples
    --------
    >>> settings = RECIPES["tuned"].override("width=64 anchor_widths=0.1,0.3")
    >>> settings.width, settings.anchor_widths
    (64, (0.1, 0.3))
    """

    NETWORK = (
        *("width", "depth", "encoder", "residual", "standardize", "shared_encoder", "mask_scale"),
        *("mask_unit", "context", "localizer", "anchor_widths", "centre_offset", "width_offset"),
        *("feature_norm", "attention_scale", "match_width", "fit_anchors", "max_refinement"),
        "canonical_width",
    )

    # The networks.
    width: int = define_setting(512, "the size of every hidden state and embedding", 1, 4096)
    vocabulary: int = define_setting(6000, "the maximum vocabulary size, in tokens", 4, 200_000)
    min_word_count: int = define_setting(
        2, "the number of times that a word must occur to enter the vocabulary", 1
    )
    max_words: int = define_setting(
        20, "the maximum number of words in a generated caption", 1, 200
    )
    truncate_sentences: bool = define_setting(
        False, "also cut training and query sentences after `max_words` words", absent=True
    )
    depth: int = define_setting(1, "the number of layers in each GRU", 1, 8)
    encoder: Literal["gru", "linear"] = define_setting(
        "gru",
        "the video encoder: the GRU of Eq. 20, or a linear map of each step's features and "
        "position",
    )
    residual: bool = define_setting(
        False, "add a linear map of the input to the GRU video encoder's output"
    )
    standardize: bool = define_setting(
        True, "standardize each feature dimension with its training mean and standard deviation"
    )
    feature_norm: float = define_setting(
        22.0,
        "scale standardized feature vectors to this root mean square norm; 0 keeps unit variance",
        absent=0,
    )
    shared_encoder: bool = define_setting(
        False, "the captioner and the localizer share one video encoder (section B.3)"
    )
    dropout: float = define_setting(
        0.3, "the dropout rate between GRU layers and in the localizer's fusion", 0, 0.95
    )
    input_dropout: float = define_setting(0.25, "the dropout rate on the input features", 0, 0.95)
    word_dropout: float = define_setting(
        0.0, "the rate at which the matching localizer drops whole words", 0, 0.95
    )
    mask_scale: float = define_setting(
        3.0, "the slope of the edges of the captioner's soft mask", 1e-3
    )
    mask_unit: Literal["step", "video"] = define_setting(
        "step", "whether `mask_scale` is per time step or per video length"
    )
    context: Literal["around", "inside"] = define_setting(
        "around",
        "the captioner's input: `around` is the mean encodings before, inside and after the "
        "segment, and the encoder's state; `inside` is only the mean inside it",
    )
    localizer: Literal["attention", "regression", "matching"] = define_setting(
        "attention",
        "the authors' localizer; their baseline that regresses the segment without anchors; or "
        "one that scores anchors by cosine similarity with the sentence",
    )
    attention_scale: float = define_setting(
        4.0, "a factor on the logits of the localizer's attention", 1e-3, absent=1
    )
    match_width: int = define_setting(
        0, "the size of the matching localizer's embeddings; 0 is `width`", 0, 4096
    )
    canonical_width: int = define_setting(
        0,
        "the size of the matching localizer's second embedding, which CCA fits; 0 disables it",
        0,
        512,
    )
    novelty_weight: float = define_setting(
        0.0,
        "the matching localizer's preference for anchors whose steps differ from the video's mean",
    )
    anchor_widths: tuple[float, ...] = define_setting(
        (),
        "anchor widths as fractions of the video, each tiled at a stride of a quarter width; "
        "empty for the authors' 15 anchors, or to `fit_anchors`",
        0.02,
        1,
    )
    fit_anchors: bool = define_setting(
        False, "if `anchor_widths` is empty, fit it to the training data"
    )
    max_refinement: float = define_setting(
        0.3, "the range of the offsets to an anchor's center and width; 0 gives bare anchors", 0, 1
    )
    centre_offset: Literal["same", "test_only"] = define_setting(
        "same",
        "subtract half of `max_refinement` from a refined anchor's center in training and at test "
        "time (`same`), or only at test time",
    )
    width_offset: Literal["signed", "widen"] = define_setting(
        "widen", "whether refinement can also narrow an anchor (`signed`), or only widen it"
    )

    # The losses.
    L_c: float = define_setting(
        1.0, "the weight of the caption loss after pretraining; 0 disables it"
    )
    L_s: float = define_setting(1.0, "the weight of the segment loss; 0 disables it")
    L_a: float = define_setting(1.0, "the weight of the anchor loss; 0 disables it")
    L_m: float = define_setting(
        0.0, "the weight of the contrastive sentence-video loss, which is trained in L_a's epochs"
    )
    match_sharpness: float = define_setting(
        5.0, "the inverse temperature of L_m's soft maximum over a video's anchors", 1e-3
    )
    cycle_caption: Literal["generated", "teacher_forced"] = define_setting(
        "generated",
        "the caption that L_s localizes: from beam search, or the teacher-forced argmax",
    )
    segment_target: Literal["clean", "noisy"] = define_setting(
        "clean", "the target of L_s: S' (`clean`), or S' + delta with no gradient (`noisy`)"
    )
    fresh_dropout: bool = define_setting(
        False, "compute S'' with a different dropout mask than S', which increases L_s", absent=True
    )
    noise: float = define_setting(
        0.01, "the maximum magnitude of delta, the uniform noise added to S'", 0, 1
    )
    anchor_label: Literal["meteor", "likelihood", "timestamps"] = define_setting(
        "meteor",
        "the label of L_a: the anchor whose caption has the best METEOR, a softmax of the "
        "sentence's log-likelihoods, or a softmax of the IoUs with its timestamps (which then "
        "also train the captioner)",
    )
    temperature: float = define_setting(
        1.0, "the softmax temperature of the `likelihood` and `timestamps` labels", 1e-3
    )
    label_ties: Literal["narrowest", "skip", "random", "first"] = define_setting(
        "narrowest",
        "the label when anchors tie on METEOR: uniform over the narrowest of them, a random one "
        "(`skip` and `random`), or the first; `narrowest` and `skip` give no label if all tie",
    )

    # The schedule.
    sentences: Literal["one", "all"] = define_setting(
        "one", "each epoch uses one random sentence per video, or all sentences"
    )
    optimizer: Literal["sgd", "adam"] = define_setting("sgd", "Lasagne's update rule")
    momentum: float = define_setting(0.8, "the momentum of SGD", 0, 1)
    weight_decay: float = define_setting(
        1e-4, "the L2 penalty: this multiple of each weight is added to its gradient"
    )
    decay_biases: bool = define_setting(False, "apply weight decay to biases too", absent=True)
    pretrain_steps: int = define_setting(
        27_800, "the maximum number of optimizer steps on the fake proposal", 0, 10**9
    )
    pretrain_epochs: int = define_setting(
        AUTO, "the same in epochs; -1 derives it from `pretrain_steps`", AUTO, 100_000
    )
    plateau_steps: int = define_setting(
        200, "a held-out metric is on a plateau after this many steps without a gain of 10%", 1
    )
    patience: int = define_setting(
        AUTO,
        "early stopping: -1 ends both phases on a plateau; 0 disables it; n ends only "
        "pretraining, after n epochs without a lower held-out L_c",
        AUTO,
        absent=0,
    )
    pretrain_batch: int = define_setting(32, "the batch size of pretraining, in videos", 1, 4096)
    pretrain_rate: float = define_setting(0.03, "the learning rate of pretraining")
    pretrain_cut_fractions: tuple[float, ...] = define_setting(
        (), "the fractions of `pretrain_steps` at which `pretrain_rate` is divided by 10", 0, 1
    )
    pretrain_cuts: tuple[int, ...] = define_setting(
        (AUTO,), "the same in epochs; -1 uses `pretrain_cut_fractions`", AUTO
    )
    steps: int = define_setting(
        14_580, "the maximum number of optimizer steps after pretraining", 1, 10**9
    )
    min_epochs: int = define_setting(
        0, "raise `steps` to this many epochs, on a large training set", 0, 100_000
    )
    epochs: int = define_setting(
        AUTO,
        "the exact number of epochs after pretraining; -1 derives it from `steps` and `patience`",
        AUTO,
        100_000,
    )
    learning_rate: float = define_setting(0.0005, "the learning rate after pretraining")
    cut_fractions: tuple[float, ...] = define_setting(
        (), "the fractions of the steps of L_c + L_s at which their rate is divided by 10", 0, 1
    )
    anchor_cut_fractions: tuple[float, ...] = define_setting(
        (), "the same for the steps of L_a and L_m", 0, 1
    )
    rate_cuts: tuple[int, ...] = define_setting(
        (AUTO,),
        "the epochs after pretraining at which `learning_rate` is divided by 10; -1 uses the "
        "fractions and the plateau",
        AUTO,
    )
    anchor_every: int = define_setting(
        2, "one in this many epochs trains L_a; the others train L_c + L_s", 1
    )
    anchor_first: bool = define_setting(
        False, "start with the epoch of L_a instead of those of L_c + L_s", absent=True
    )
    batch: int = define_setting(32, "the batch size of L_c + L_s, in videos", 1, 4096)
    anchor_batch: int = define_setting(16, "the batch size of L_a, in videos", 1, 4096)
    anchor_rate: float = define_setting(
        30.0, "the learning rate of L_a (line 31), as a multiple of `learning_rate`"
    )
    localizer_rate: float = define_setting(
        0.1,
        "the localizer's learning rate in L_c + L_s (line 19), as a multiple of `learning_rate`",
    )
    fast_refiner: bool = define_setting(
        False, "do not apply `localizer_rate` to the layer that refines anchors", absent=True
    )
    localizer_clip: float = define_setting(
        5.0, "the maximum norm of the localizer's gradient; 0 disables clipping"
    )
    captioner_clip: float = define_setting(
        5.0, "the maximum norm of the captioner's gradient; 0 disables clipping"
    )
    beam: int = define_setting(3, "the beam width of caption generation", 1, 64)

    # Inference and Algorithm 2.
    clean_captions: bool = define_setting(
        False, "never generate `<unk>` or a repeated bigram", inference=True
    )
    anchor_choice: Literal["best", "expected_iou"] = define_setting(
        "best",
        "the matching localizer selects the most probable anchor, or the one with the highest "
        "expected IoU",
        inference=True,
    )
    starts: int = define_setting(
        15, "the number of initial segments per video in Algorithm 2 (N_r)", 1, 1000, inference=True
    )
    start_draw: Literal["fixed", "per_batch"] = define_setting(
        "fixed", "draw the initial segments once for all videos, or once per batch", inference=True
    )
    rounds: int = define_setting(
        1, "the number of rounds of the fixed-point iteration", 0, 1000, inference=True
    )
    stability: Literal["keep_stable", "drop_stable", "off"] = define_setting(
        "keep_stable",
        "keep only the stable segments, drop them, or disable this filter",
        inference=True,
    )
    stable_iou: float = define_setting(
        0.2,
        "a segment is stable if the IoU of its positions before and after a round is above this "
        "(Theta_1)",
        0,
        1,
        inference=True,
    )
    merge_iou: float = define_setting(
        0.9, "merge segments whose IoU is above this (Theta_2)", 0, 1, inference=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.L_c or self.L_s or self.L_a or self.L_m):
            raise InputError(
                "settings L_c=0 L_s=0 L_a=0: nothing would train; set a weight above 0"
            )
        for name in "pretrain_cuts", "rate_cuts":
            if AUTO in (cuts := getattr(self, name)) and len(cuts) > 1:
                raise InputError(f"setting {name}: use either -1 alone, or epochs of at least 0")
        if self.canonical_width == 1:
            raise InputError("setting canonical_width=1: use 0, or an integer from 2 to 512")
        if self.localizer == "regression" and self.L_a:
            raise InputError("setting localizer=regression has no anchors to classify; set L_a=0")
        if self.localizer != "matching" and (self.L_m or self.anchor_choice != "best"):
            raise InputError(
                "settings L_m and anchor_choice need localizer=matching; set L_m=0 "
                "anchor_choice=best, or use a recipe with the same localizer as the model"
            )
        if self.L_s and (self.localizer == "matching" or self.uses_timestamps):
            raise InputError(
                "setting L_s has no effect with localizer=matching or anchor_label=timestamps; "
                "set L_s=0, or use a recipe with the same localizer as the model"
            )

    @property
    def uses_timestamps(self) -> bool:
        """Whether training reads the sentences' timestamps."""
        return self.anchor_label == "timestamps"

    @property
    def needs_meteor(self) -> bool:
        """Whether training computes METEOR, and therefore needs Java."""
        return bool(self.L_a) and self.anchor_label == "meteor"

    @property
    def max_sentence_words(self) -> int | None:
        """The number of words that are read from a sentence, or None for all."""
        return self.max_words if self.truncate_sentences else None


_TUNED = Settings(
    width=128,
    min_word_count=1,
    feature_norm=0,
    encoder="linear",
    input_dropout=0.6,
    mask_scale=40,
    mask_unit="video",
    context="inside",
    localizer="matching",
    match_width=384,
    canonical_width=96,
    word_dropout=0.3,
    novelty_weight=0.5,
    fit_anchors=True,
    L_s=0,
    L_a=0,
    L_m=1,
    match_sharpness=1,
    sentences="all",
    optimizer="adam",
    weight_decay=1e-3,
    pretrain_epochs=0,
    patience=5,
    pretrain_rate=2e-3,
    steps=660,
    min_epochs=24,
    learning_rate=2e-3,
    cut_fractions=(0.65,),
    anchor_cut_fractions=(0.65,),
    anchor_first=True,
    anchor_batch=48,
    anchor_rate=1,
    localizer_clip=0,
    clean_captions=True,
    stability="off",
    merge_iou=0.5,
)
RECIPES = {
    "paper": Settings(),
    "released": Settings(
        depth=2,
        residual=True,
        standardize=False,
        input_dropout=0,
        mask_scale=0.1,
        attention_scale=1,
        centre_offset="test_only",
        L_s=0.01,
        cycle_caption="teacher_forced",
        segment_target="noisy",
        fresh_dropout=True,
        label_ties="first",
        decay_biases=True,
        patience=0,
        pretrain_batch=36,
        pretrain_rate=0.01,
        pretrain_cut_fractions=(0.2, 0.5, 0.7),
        learning_rate=0.01,
        cut_fractions=(0, 0.05, 0.8),
        anchor_cut_fractions=(0.2, 0.2, 0.8),
        anchor_every=5,
        anchor_first=True,
        anchor_batch=6,
        anchor_rate=1,
        fast_refiner=True,
        captioner_clip=0,
        start_draw="per_batch",
        stability="drop_stable",
    ),
    "tuned": _TUNED,
    "supervised": replace(
        _TUNED,
        L_a=1,
        L_m=0.3,
        match_sharpness=5,
        word_dropout=0,
        anchor_label="timestamps",
        temperature=0.1,
        anchor_choice="expected_iou",
    ),
}
