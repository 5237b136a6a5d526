"""The variants that the audit trains: each recipe, and overrides of the `paper` recipe.

The labels are stored in audit.json, and identify its rows.
"""

from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

from lasagne_daps.common.runs.settings import BaseSettings, format_settings

DEPARTURE, UNSPECIFIED = "departure from the supplement", "the supplement is silent"
TITLES = {"daps": "DAPs", "wsdec": "WS-DEC"}
PAPER, SEEDS = "paper", (0, 1, 2)

# Each choice in which `released` can differ from `paper`: its label, its note and its settings.
# A choice has one setting, except that an optimizer or a schedule includes its learning rates.
RELEASED_CHOICES = {
    "daps": [
        ("Step input", DEPARTURE, "step_input"),
        ("Location mask", DEPARTURE, "location_mask"),
        ("Loss scale", DEPARTURE, "loss_scale"),
        ("Class weights", DEPARTURE, "class_weights"),
        ("Anchor match", DEPARTURE, "anchor_match"),
        ("Optimizer", UNSPECIFIED, "optimizer learning_rate"),
        ("Weight of L_match", UNSPECIFIED, "alpha"),
        ("Initialization", UNSPECIFIED, "init"),
        ("Forget-gate bias", UNSPECIFIED, "forget_bias"),
        ("Weight averaging", UNSPECIFIED, "averaging"),
        ("Model selection", UNSPECIFIED, "keep"),
        ("Shuffling", UNSPECIFIED, "run_length"),
        ("Input scale", UNSPECIFIED, "standardize"),
        ("Location head", UNSPECIFIED, "location_head"),
        ("Ambiguous intervals", UNSPECIFIED, "ambiguous_positive"),
        ("Training windows", UNSPECIFIED, "training_windows"),
        ("End of video", UNSPECIFIED, "end_of_video"),
        ("Decoding", UNSPECIFIED, "decoding"),
    ],
    "wsdec": [
        ("Encoder depth", DEPARTURE, "depth"),
        ("Residual connection", DEPARTURE, "residual"),
        ("Center offset", DEPARTURE, "centre_offset"),
        ("Caption that L_s localizes", DEPARTURE, "cycle_caption"),
        ("Target of L_s", DEPARTURE, "segment_target"),
        ("Weight of L_s", DEPARTURE, "L_s"),
        ("Order of the losses", DEPARTURE, "anchor_first"),
        ("One rate in line 19", DEPARTURE, "fast_refiner"),
        ("Stability filter", DEPARTURE, "stability"),
        ("Initial segments", DEPARTURE, "start_draw"),
        ("Dropout mask in L_s", UNSPECIFIED, "fresh_dropout"),
        ("Input scale", UNSPECIFIED, "standardize"),
        ("Attention scale", UNSPECIFIED, "attention_scale"),
        ("Mask scale", UNSPECIFIED, "mask_scale"),
        ("Input dropout", UNSPECIFIED, "input_dropout"),
        ("Pretraining rate", UNSPECIFIED, "pretrain_rate pretrain_cut_fractions"),
        (
            "Learning rates",
            UNSPECIFIED,
            "learning_rate anchor_rate cut_fractions anchor_cut_fractions",
        ),
        ("Pretraining batch size", UNSPECIFIED, "pretrain_batch"),
        ("Batch size of L_a", UNSPECIFIED, "anchor_batch"),
        ("Frequency of L_a", UNSPECIFIED, "anchor_every"),
        ("Gradient clipping", UNSPECIFIED, "captioner_clip"),
        ("Tied labels", UNSPECIFIED, "label_ties"),
        ("Weight decay of biases", UNSPECIFIED, "decay_biases"),
    ],
}
# Each sweep is plotted as a curve, together with the `paper` recipe's value.
SWEEPS: dict[str, dict[str, tuple[str, ...]]] = {
    "daps": {
        "K": ("K=16", "K=32", "K=128"),
        "T": ("T=256 N=16", "T=1024 N=64"),
        "depth": ("depth=2",),
        "width": ("width=16", "width=128", "width=256"),
    },
    "wsdec": {"starts": ("starts=2", "starts=5", "starts=45")},
}
ABLATIONS = {
    "daps": [
        *("window_stride=32", "window_stride=128", "peepholes=false", "alpha=3", "alpha=300"),
        "location_target=matched",
    ],
    "wsdec": ["pretrain_epochs=0", "rounds=0", "rounds=3", "width_offset=signed", "L_a=0", "L_s=0"],
}

GRID, HALF_CLASSES = "Anchors on a regular grid", "Trained on half of the classes"
EXACT, SHARED_ENCODER, NO_MERGING = "Exact assignment", "One video encoder for both", "No merging"
# The baselines in the README of XgDuan/WSDEC.
BASELINES = {
    "No classification": "localizer=regression L_a=0",
    "No regression": "max_refinement=0",
    "The pretrained captioner on random segments": (
        "epochs=1 learning_rate=0 rounds=0 start_draw=per_batch"
    ),
}
# The overrides that each claim compares with the `paper` recipe, by section and label.
EXPERIMENTS = {
    "daps": {
        "classes": {HALF_CLASSES: ""},
        "anchors": {GRID: "anchors=grid"},
        "relaxation": {EXACT: "location_target=assigned"},
    },
    "wsdec": {
        "merging": {NO_MERGING: "merge_iou=1"},
        "encoder": {SHARED_ENCODER: "shared_encoder=true"},
        "baselines": BASELINES,
    },
}
EXPERIMENT_SECTIONS = tuple(chain(*EXPERIMENTS.values()))

# The labels of the controls.
ANCHORS, RANDOM = "Anchors with random scores", "Random segments"
SLIDING, SLIDING_FROM_16 = "Sliding windows", "Sliding windows, from 16 frames"
DAPS_CONTROLS = (ANCHORS, SLIDING, SLIDING_FROM_16, RANDOM)
RANDOM_SCORES, SHUFFLED = "The same segments with random scores", "Shuffled features"

# The overrides of `--small`, by (model type, recipe). DAPs keeps its number of training steps,
# on smaller batches. WS-DEC takes at most a tenth of the authors' steps.
SMALL_SIZES = {
    ("daps", "paper"): "width=64 training_stride=4 batch=64",
    ("daps", "released"): "width=64",
    ("wsdec", "paper"): "width=128 pretrain_steps=2780 steps=1458",
    ("wsdec", "released"): "width=128 pretrain_steps=2780 steps=1458",
}
# The overrides of every run on the synthetic sets.
SYNTHETIC_SIZES = {
    ("daps", "paper"): "width=32 K=32 batch=64 training_stride=3",
    ("daps", "released"): "width=32 K=32 epochs=5 least_batches=1",
    ("daps", "tuned"): "width=16 K=32 epochs=2",
    ("wsdec", "paper"): "width=32 pretrain_steps=80 steps=60",
    ("wsdec", "released"): "width=32 pretrain_epochs=4 epochs=2",
    ("wsdec", "tuned"): "width=32 match_width=32 epochs=4",
    ("wsdec", "supervised"): "width=32 match_width=32 epochs=4",
}
SCALABLE_PARTS = (
    *("daps", "wsdec", "released", "experiments", *EXPERIMENT_SECTIONS),
    *("departures", "ablations"),
)
SKIPPABLE_PARTS = (*SCALABLE_PARTS, "tuned", "supervised", "seeds")


class Variant(NamedTuple):
    """One row of the report. `section` names its table, which also has the `paper` recipe."""

    model_type: str
    section: str
    label: str
    recipe: str = PAPER
    overrides: str = ""
    note: str = ""
    seeds: tuple[int, ...] = SEEDS[:1]

    def get_parts(self) -> set[str]:
        """Return the values of `--skip` and `--small` that select this variant."""
        group = "experiments" if self.section in EXPERIMENT_SECTIONS else self.section
        return {self.model_type, self.section, group, self.recipe}


def list_variants(model_type: str, recipes: Mapping[str, BaseSettings]) -> list[Variant]:
    """Return all variants of one model, starting with those that the verdicts need."""
    variants = [Variant(model_type, "recipes", PAPER, seeds=SEEDS)]
    for section, experiments in EXPERIMENTS[model_type].items():
        for label, overrides in {PAPER: "", **experiments}.items():
            variants.append(Variant(model_type, section, label, PAPER, overrides, seeds=SEEDS))
    variants += [Variant(model_type, "recipes", k, k, seeds=SEEDS) for k in recipes if k != PAPER]

    variants.append(Variant(model_type, "departures", PAPER))
    paper, released = recipes[PAPER], recipes["released"]
    for label, note, names in RELEASED_CHOICES[model_type]:
        values = {name: getattr(released, name) for name in names.split()}
        if overrides := format_settings(
            {k: v for k, v in values.items() if v != getattr(paper, k)}
        ):
            note = f"{overrides}; {note}"
            variants.append(Variant(model_type, "departures", label, PAPER, overrides, note))

    variants.append(Variant(model_type, "ablations", PAPER))
    for overrides in chain(*SWEEPS[model_type].values(), ABLATIONS[model_type]):
        variants.append(Variant(model_type, "ablations", overrides, PAPER, overrides))
    return variants
