"""Scoring proposals against annotations: the metrics JSON and its confidence intervals."""

from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from lasagne_daps.common.annotations import Columns, LabelMap
from lasagne_daps.common.bootstrap import validate_bootstrap
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.parallel import group_by_size
from lasagne_daps.common.scoring.scores import AnnotationScores, Metrics, VideoScores
from lasagne_daps.common.version import get_code_version
from lasagne_daps.evaluation import protocols
from lasagne_daps.evaluation.inputs import (
    AnnotationSource,
    EvaluationInputs,
    EvaluationOptions,
    ProposalSource,
    read_inputs,
)
from lasagne_daps.evaluation.pairing import VideoPair, check_pairs, format_checksums, pair_videos
from lasagne_daps.evaluation.recall import CURVE_TIOUS, average_recall, find_first_hits

METRICS_VERSION = 1
_BLOCK_ANNOTATIONS = 256


def evaluate(
    proposals: ProposalSource,
    annotations: AnnotationSource,
    *,
    draws: int = 1000,
    seed: int = 0,
    protocol: str | None = None,
    ambiguous: bool = True,
    count_missing: bool = True,
    max_proposals: int | None = None,
    fps: float | None = None,
    subset: str | None = None,
    unit: str | None = None,
    columns: Columns = None,
    label_map: LabelMap = None,
    point_length: float | None = None,
    check: bool = True,
) -> Metrics:
    """Score proposals by average recall (Eq. 3 of the DAPs supplement).

    Parameters
    ----------
    proposals : path-like, Proposals or mapping
        A file, a result of `propose` or `read_proposals`, or a mapping from video names to (n, 3)
        arrays of (start, end, score).
    annotations : path-like, Annotations or mapping
        A file, a result of `read_annotations`, or a mapping from video names to (M, 2) arrays of
        (start, end).
    draws : int
        The number of bootstrap resamples of the videos. With 0 there are no confidence intervals.
    seed : int
        The seed of the bootstrap.
    protocol : {"thumos", "activitynet"}, optional
        The default is "thumos". It is "activitynet" for ActivityNet's videos, which are recognized
        by their names: YouTube IDs.
    ambiguous : bool
        Count THUMOS14's Ambiguous intervals as annotations, as the published curves do.
    count_missing : bool
        Count the annotations of a video without proposals as missed. If false, exclude the video,
        as the official THUMOS14 evaluator does. It must be true under "activitynet".
    max_proposals : int, optional
        Under "activitynet", the maximum average number of proposals per video. The default is 100.
    fps : float, optional
        The frame rate of videos for which the files give none.
    subset : str, optional
        The subset of the annotation file to use, if it has subsets.
    unit : str, optional
        The time unit, such as "frames" or "seconds", of inputs that do not state theirs. The
        default for mappings is seconds.
    columns : str or mapping, optional
        The column names of the tables, such as "video=clip start=from end=to".
    label_map : str, path-like or mapping, optional
        New names for the labels of either file, such as "7=Diving 9=Golf swing".
    point_length : float, optional
        The length in seconds to give point events. Without it, they are left out.
    check : bool
        Reject input that can be scored but is probably a mistake, such as times in the wrong unit.

    Returns
    -------
    dict
        "ar_at" maps each N, as a string, to AR@N as a fraction. "proposals_per_video" and
        "average_recall" are the 100-point curve. docs/proposal-metrics.md lists the other keys.

    Examples
    --------
    >>> annotations = {"clip": [[10, 20], [40, 50]]}
    >>> proposals = {"clip": [[10, 20, 0.9], [70, 80, 0.4]]}
    >>> evaluate(proposals, annotations)["ar_at"]["100"]
    0.5
    """
    validate_bootstrap(draws, seed, min_resamples=0)
    options = EvaluationOptions.from_arguments(locals())
    scores = score_inputs(*read_inputs([proposals], annotations, options))
    metrics = scores.summary
    if draws > 0:
        intervals = scores.intervals(draws, seed)
        ar_points = map(str, protocols.PROTOCOLS[metrics["protocol"]].ar_points)
        metrics["ar_at_interval"] = {n: list(intervals[f"AR@{n}"]) for n in ar_points}
        metrics["signature"] += f"|draws:{draws}|seed:{seed}"
    return metrics


def score_proposals(
    proposals: ProposalSource,
    annotations: AnnotationSource,
    *,
    protocol: str | None = None,
    ambiguous: bool = True,
    count_missing: bool = True,
    max_proposals: int | None = None,
    fps: float | None = None,
    subset: str | None = None,
    unit: str | None = None,
    columns: Columns = None,
    label_map: LabelMap = None,
    point_length: float | None = None,
    check: bool = True,
) -> VideoScores:
    """Score proposals by average recall, and keep the score of each video.

    Parameters
    ----------
    proposals, annotations
        See `evaluate`.
    protocol, ambiguous, count_missing, max_proposals, fps, subset, unit, columns
        See `evaluate`.
    label_map, point_length, check
        See `evaluate`.

    Returns
    -------
    VideoScores
        `values` maps each "AR@N" to an array of shape (videos,), and `weights` counts each video's
        annotations. `summary` is the result of `evaluate`, without confidence intervals.
    """
    options = EvaluationOptions.from_arguments(locals())
    return score_inputs(*read_inputs([proposals], annotations, options))


def score_inputs(inputs: EvaluationInputs) -> VideoScores:
    """Compute each video's scores, and the metrics JSON."""
    options, protocol = inputs.options, protocols.PROTOCOLS[inputs.protocol]
    pairs = pair_videos(inputs, protocol.unit, options.ambiguous)
    n_proposals, n_annotations = np.array([(len(p.ranked), len(p.ground_truth)) for p in pairs]).T
    if not n_proposals.any():
        raise InputError(
            f"{inputs.source}: no video that has proposals has an annotation in "
            f"{inputs.annotations.path}; check the files and --subset"
        )
    total = sum(len(video.scores) for video in inputs.proposals.videos.values())
    if inputs.protocol == "activitynet":
        max_proposals = options.max_proposals or 100
        budget = protocols.compute_activitynet_budget(n_proposals, total, max_proposals)
        fields = f"budget:{max_proposals}|total:{total}"
    else:
        budget = protocols.compute_thumos_budget(n_proposals)
        fields = f"missing:{'missed' if options.count_missing else 'dropped'}"
        n_annotations = n_annotations * (options.count_missing | (n_proposals > 0))

    notes = collect_notes(inputs, pairs)
    points = tuple(sorted({*protocols.COMMON_AR_POINTS, *protocol.ar_points}))
    curves, by_annotation = _compute_recall_curves(
        pairs, budget, replace(protocol, ar_points=points), n_annotations.sum()
    )
    by_annotation = [video[:, -len(protocol.ar_points) - 1 :] for video in by_annotation]
    fields = f"ambiguous:{'yes' if options.ambiguous else 'no'}|{fields}|{format_checksums(pairs)}"
    curve_notes = _describe_curve_limits(budget.proposals_per_video, protocol.ar_points)
    metrics = {
        **build_metadata(inputs, "proposals", _describe_evaluator(inputs, pairs), fields),
        "n_videos": int(np.count_nonzero(n_annotations)),
        "n_annotations": int(n_annotations.sum()),
        "n_proposals": int(n_proposals.sum()),
        **curves,
        "notes": curve_notes + notes,
    }
    by_video = np.array([video.sum(axis=0) / len(video) for video in by_annotation])
    names = [f"AR@{n}" for n in protocol.ar_points] + ["AUC"] * (inputs.protocol == "activitynet")
    lengths, length_unit = _get_annotation_lengths(inputs, pairs)
    annotation_scores = [
        AnnotationScores(video[:, names.index("AR@100")], length, pair.labels)
        for video, length, pair in zip(by_annotation, lengths, pairs, strict=True)
    ]
    missing = frozenset(pair.name for pair in pairs if not len(pair.ranked))
    available = min(budget.proposals_per_video[-1], n_proposals.sum() / budget.n_videos)
    capped = frozenset(_list_points_past_curve(available, protocol.ar_points))
    videos, values = [pair.name for pair in pairs], dict(zip(names, by_video.T, strict=False))
    scores = VideoScores(
        videos,
        values,
        n_annotations,
        metrics,
        missing,
        annotation_scores,
        "AR@100",
        length_unit,
        capped,
    )
    if "AUC" in names:
        metrics["auc"] = 100 * scores.mean("AUC")
    return scores


def _get_annotation_lengths(
    inputs: EvaluationInputs, pairs: list[VideoPair]
) -> tuple[list[np.ndarray], str]:
    """Return each video's annotation lengths, and their unit: seconds if possible, else frames."""
    fps, videos = inputs.options.fps, [inputs.annotations[pair.name] for pair in pairs]
    if all(fps or video.fps or "seconds" in video.bounds for video in videos):
        unit, segments = "s", [video.seconds(fps) for video in videos]
    else:
        unit = "frames"
        segments = [video.frames(1) + np.array([0, 1]) for video in videos]
    counted = (~video.ambiguous | inputs.options.ambiguous for video in videos)
    return [(s[:, 1] - s[:, 0])[mask] for s, mask in zip(segments, counted, strict=True)], unit


def _describe_evaluator(inputs: EvaluationInputs, pairs: list[VideoPair]) -> str:
    if inputs.protocol == "activitynet":
        return "AR as ActivityNet's eval_proposal.py, at tIoU 0.5 to 0.95, in seconds"
    text = "AR as the THUMOS14 recall evaluator of DAPs and SST, at tIoU 0.5 to 1"
    if n_seconds := sum(pair.unit == "seconds" for pair in pairs if len(pair.ranked)):
        minimum = protocols.MIN_VIDEO_FPS
        return (
            f"{text}, in seconds for {n_seconds} videos without a frame rate of {minimum} or more"
        )
    return f"{text}, in frames"


def build_metadata(
    inputs: EvaluationInputs, result_type: str, evaluator: str, signature_fields: str
) -> Metrics:
    """Return the entries of the metrics JSON that say what was scored, and how."""
    synthetic, code_version = inputs.proposals.synthetic, get_code_version()
    return {
        "version": METRICS_VERSION,
        "code_version": code_version,
        "protocol": inputs.protocol,
        "evaluator": evaluator,
        "interpretation": {
            "annotations": inputs.annotations.interpretation,
            result_type: inputs.proposals.interpretation,
        },
        "synthetic": synthetic,
        "signature": f"{'synthetic|' * synthetic}protocol:{inputs.protocol}|{signature_fields}|"
        f"version:{METRICS_VERSION}|code:{code_version}",
    }


def _compute_recall_curves(
    pairs: list[VideoPair],
    budget: protocols.Budget,
    protocol: protocols.Protocol,
    n_annotations: int,
) -> tuple[Metrics, list[np.ndarray]]:
    """Return the curves of the metrics JSON, and each video's scores per annotation.

    A video's scores have shape (M, len(ar_points) + 1): each AR@N, and then the AUC.
    """
    x, points = budget.proposals_per_video, np.array(protocol.ar_points)
    interpolation = np.array([np.interp(points, x, one_hot) for one_hot in np.eye(len(x))])
    # Interpolation would overestimate AR@N before the curve's start, so it is computed directly.
    on_curve = points >= x[0] * (1 - 1e-9)
    thresholds = np.concatenate([protocol.tious, CURVE_TIOUS])
    kept = np.hstack([budget.count_kept(), budget.count_kept(protocol.ar_points)])
    kept_for_tiou, n_tious = budget.count_kept(protocol.curve_points), len(protocol.tious)
    ar_sums, tiou_sums = np.zeros(len(x)), np.zeros((len(protocol.curve_points), len(CURVE_TIOUS)))
    by_annotation, counts = [], [len(pair.ground_truth) for pair in pairs]
    for block in group_by_size(range(len(pairs)), counts.__getitem__, _BLOCK_ANNOTATIONS):
        video_ranks = [
            find_first_hits(p.ranked, p.ground_truth, thresholds, inclusive=p.unit == "frames")
            for p in map(pairs.__getitem__, block)
        ]
        ranks, sizes = np.concatenate(video_ranks), list(map(len, video_ranks))
        video_index = np.repeat(block, sizes)
        AR, direct = np.hsplit(average_recall(ranks[:, :n_tious], kept[video_index]), [len(x)])
        scores = np.column_stack([direct, np.trapz(AR, x) / x[-1]])
        # One video at a time, so that rounding does not depend on the blocks.
        for start, stop in pairwise([0, *accumulate(sizes)]):
            ar_sums += AR[start:stop].sum(axis=0)
            np.copyto(scores[start:stop, :-1], AR[start:stop] @ interpolation, where=on_curve)
            by_annotation.append(scores[start:stop])
        tiou_sums += (ranks[:, None, n_tious:] < kept_for_tiou[video_index, :, None]).sum(axis=0)

    def to_means(keys: tuple[int, ...], sums: np.ndarray) -> Metrics:
        return dict(zip(map(str, keys), (sums / n_annotations).tolist(), strict=True))

    curves = {
        "ar_at": to_means(protocol.ar_points, np.concatenate(by_annotation).sum(axis=0)[:-1]),
        "proposals_per_video": x.tolist(),
        "average_recall": (ar_sums / n_annotations).tolist(),
        "tious": CURVE_TIOUS.tolist(),
        "recall_vs_tiou": to_means(protocol.curve_points, tiou_sums),
    }
    return curves, by_annotation


def collect_notes(
    inputs: EvaluationInputs, pairs: list[VideoPair], result_type: str = "proposals"
) -> list[str]:
    """Check `pairs`, and return notes on the irregularities that occur in real files."""
    notes, fps = [*inputs.proposals.notes, *check_pairs(inputs, pairs)], inputs.options.fps
    if n_missing := sum(not len(pair.ranked) for pair in pairs):
        effect = "count as missed" if inputs.options.count_missing else "are excluded"
        notes.append(
            f"{n_missing} of {len(pairs)} videos had no {result_type}; their actions {effect}"
        )
    total = sum(len(video.scores) for video in inputs.proposals.videos.values())
    if n_unpaired := total - sum(len(pair.ranked) for pair in pairs):
        effect = ", and count as false positives" if result_type == "detections" else ""
        notes.append(
            f"{n_unpaired} {result_type} are for videos without a counted annotation{effect}"
        )
    ground_truth = np.concatenate([pair.ground_truth for pair in pairs])
    if n_reversed := np.count_nonzero(np.diff(ground_truth) < 0):
        notes.append(
            f"{n_reversed} annotations end before they start, and match only an exact copy"
        )
    if fps and (n_other := sum(v.fps not in (None, fps) for v in inputs.annotations.values())):
        notes.append(f"{n_other} videos keep their own frame rate, not {fps:g}")
    return notes


def _describe_curve_limits(x: np.ndarray, points: tuple[int, ...]) -> list[str]:
    """Return notes on each AR@N whose N is outside the curve's `x` values."""
    notes = []
    if before := ", ".join(f"AR@{n}" for n in points if n < x[0] * (1 - 1e-9)):
        notes.append(f"curve starts at {x[0]:.1f} proposals per video; counted directly: {before}")
    if after := ", ".join(_list_points_past_curve(x[-1], points)):
        notes.append(f"curve ends at {x[-1]:.1f} proposals per video; its last point gives {after}")
    return notes


def _list_points_past_curve(max_proposals: float, points: tuple[int, ...]) -> list[str]:
    return [f"AR@{n}" for n in points if n > max_proposals * (1 + 1e-9)]
