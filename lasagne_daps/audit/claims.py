"""The papers' claims, each with its decision rule and the table that the rule reads."""

from collections.abc import Mapping
from typing import NamedTuple

from lasagne_daps.audit import columns, judges, plan
from lasagne_daps.audit.published import PUBLISHED, SLIDING_WINDOWS


class Claim(NamedTuple):
    """A claim and its rule.

    Attributes
    ----------
    published : str
        The authors' figure, if they gave one.
    learned_metrics : tuple of str
        Not empty if the claim compares trained models. It then holds only if they converged, and
        the `paper` recipe is above its control in these metrics.
    revised : str
        How the rule changed after its result in an earlier audit was known.
    """

    id: str
    text: str
    source: str
    rule: str
    table: str
    judge: judges.Judge
    published: str = ""
    needs_training: bool = True
    learned_metrics: tuple[str, ...] = ()
    revised: str = ""


def _format_scores(scores: Mapping[str, float]) -> str:
    return "; ".join(f"{metric} {100 * value:.1f}" for metric, value in scores.items())


_DAPS_README = "the README of escorciav/daps"
_REVISED = "This rule was revised after the audit of version 0.2.0, in which the claim"
CLAIMS = [
    Claim(
        "daps.published",
        "DAPs has its published recall on THUMOS14",
        PUBLISHED["daps"].source,
        "Every AR@N is within 3 points of the published one, on the paper's features.",
        "recipes",
        judges.make_published_judge("daps", lambda value: 0.03),
        _format_scores(PUBLISHED["daps"].scores),
    ),
    Claim(
        "daps.controls",
        "It retrieves actions better than sliding windows",
        "the published curves",
        "Its AR@100 is above that of every control.",
        "controls",
        judges.make_control_judge(columns.RECALL, plan.DAPS_CONTROLS),
        "Sliding windows minus DAPs, AR@100: "
        f"{100 * (SLIDING_WINDOWS['AR@100'] - PUBLISHED['daps'].scores['AR@100']):+.1f}",
    ),
    Claim(
        "daps.other_classes",
        "It generalizes to other classes of similar length",
        _DAPS_README,
        "Trained on half of the classes, it is above every control on the other classes' actions "
        "of similar length.",
        "classes",
        judges.make_control_judge(columns.SIMILAR, plan.DAPS_CONTROLS),
    ),
    Claim(
        "daps.quick",
        "It retrieves segments quickly",
        _DAPS_README,
        f"C3D and the network together process {judges.REAL_TIME_FPS} frames per second.",
        "speed",
        judges.judge_throughput,
        needs_training=False,
    ),
    Claim(
        "daps.relaxation",
        "The relaxation speeds up optimization",
        "section 2.2 of the supplement",
        "In every seed, it reaches the exact assignment's best held-out AR@100 in at least "
        f"{judges.MIN_TIME_SAVING:.0%} less CPU time, and its test AR@100 is not clearly lower. It "
        "fails if every seed needs more steps and more time, and its test AR@100 is not higher.",
        "relaxation",
        judges.judge_relaxation,
        learned_metrics=(columns.RECALL,),
        revised=f"{_REVISED} failed. The earlier rule timed only the start of shortened runs, and "
        "ignored that the relaxation ended with the higher recall.",
    ),
    Claim(
        "daps.anchors",
        "k-means gives anchors that summarize the annotations",
        "section 2.2 of the supplement",
        "Their recall upper bound and their model's AR@100 are above those of a regular grid of K "
        "anchors.",
        "anchors",
        judges.judge_anchors,
        learned_metrics=(columns.RECALL,),
    ),
    Claim(
        "daps.confidence",
        "Confidence is higher for segments that match",
        "section 2.2 of the supplement",
        "Its AR@100 is above that of the same segments with random scores.",
        "controls",
        judges.make_control_judge(columns.RECALL, [plan.RANDOM_SCORES]),
    ),
    Claim(
        "daps.other_lengths",
        "The network accepts other window lengths T unchanged",
        "section 2.1 of the supplement",
        "At half and at twice its T, one model's AR@100 is above that of every control, and of its "
        "own segments with random scores.",
        "lengths",
        judges.make_control_judge(None),
        revised=f"{_REVISED} held. The earlier rule required only a gain over random scores, which "
        "a recall below that of random segments could satisfy.",
    ),
    Claim(
        "wsdec.published",
        "WS-DEC has its published caption and localization scores",
        PUBLISHED["wsdec"].source,
        "Every score is within 15% of the published one, on the paper's features.",
        "recipes",
        judges.make_published_judge("wsdec", lambda value: 0.15 * value),
        _format_scores(PUBLISHED["wsdec"].scores),
    ),
    Claim(
        "wsdec.localises",
        "It learns to localize without timestamps",
        "the abstract",
        "Its mIoU is above that of constant segments, random segments, and shuffled features.",
        "controls",
        judges.make_control_judge("mIoU"),
    ),
    Claim(
        "wsdec.converges",
        "The iteration converges to a fixed point",
        "Proposition 1 of the supplement",
        f"{judges.CONVERGED_TO_HOLD:.0%} of the initial segments converge, with a Lipschitz "
        "constant L < 1, to points that depend on the initial segment and fit their own video "
        f"best. It fails if under {judges.CONVERGED_TO_FAIL:.0%} converge.",
        "fixed-point",
        judges.judge_fixed_points,
    ),
    Claim(
        "wsdec.near_starts",
        "Initial segments near an event move little, and others diverge",
        "section C.2 of the supplement",
        "Near segments (tIoU of 0.5 or more with an event) move less than far ones (under 0.3). "
        "The gap is larger than when another video's events define near and far.",
        "near-starts",
        judges.judge_near_starts,
    ),
    Claim(
        "wsdec.shared_encoder",
        "Shared and separate encoders have similar scores",
        "section B.3 of the supplement",
        "METEOR is within 0.5 points, and mIoU within 2.",
        "encoder",
        judges.judge_shared_encoder,
        learned_metrics=("METEOR", "mIoU"),
    ),
    Claim(
        "wsdec.merging",
        "Merging is not critical, but reduces repetition",
        "section C.2 of the supplement",
        "Without merging, METEOR is within 0.5 points, and more events are duplicates.",
        "merging",
        judges.judge_merging,
        learned_metrics=("METEOR",),
    ),
    Claim(
        "wsdec.baselines",
        "The whole model beats its three baselines",
        "the README of XgDuan/WSDEC",
        "Its METEOR is above that of each baseline.",
        "baselines",
        judges.judge_baselines,
        learned_metrics=("METEOR",),
    ),
]
