"""The stages that test a DAPs model: proposals, detections and their scores."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from itertools import chain, compress
from pathlib import Path
from typing import Any

import numpy as np

from lasagne_daps.common.annotations import Video
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.files import write_json
from lasagne_daps.common.runs.config_writer import write_config
from lasagne_daps.common.runs.run import Run, lock_run
from lasagne_daps.common.runs.validation import Inputs
from lasagne_daps.common.viewing.cues import suppress_duplicates
from lasagne_daps.evaluation import (
    evaluate,
    evaluate_detections,
    merge_metrics,
    validate_test_annotations,
)
from lasagne_daps.evaluation.precision_recall import describe_usability
from lasagne_daps.evaluation.proposal_files import (
    Proposals,
    VideoProposals,
    read_proposals,
    write_proposals,
)
from lasagne_daps.inference.checkpoint_io import load_model
from lasagne_daps.model.windows import describe_skipped_videos
from lasagne_daps.plots import plot_average_recall, plot_recall_vs_tiou
from lasagne_daps.recipes import Settings
from lasagne_daps.stages.training import train
from lasagne_daps.training.auto_config import describe_long_actions, get_action_lengths
from lasagne_daps.training.dataset import get_action_frames


def propose_run(run: Run[Settings], *, scheduler: str | None = None) -> Path:
    """Write `proposals.csv` for the test videos, training first if needed (stage 4).

    If the videos' frame rates are known, `proposals.json` has the same proposals in seconds, in
    ActivityNet's format.

    Parameters
    ----------
    run : Run
        The result of `open_run`.
    scheduler : str, optional
        The address of a Dask scheduler to run on.

    Returns
    -------
    Path
        The run's `proposals.csv`.
    """
    with lock_run(run, testing=True) as inputs:
        features, videos, settings = inputs.features, inputs.test_videos, asdict(run.settings)
        csv_path, json_path = run.directory / "proposals.csv", run.directory / "proposals.json"
        if not run.external_model:
            train(run, extend=False)

        def write_outputs() -> None:
            from lasagne_daps.predictor import propose

            options: dict[str, Any] = {"device": run.device, "scheduler": scheduler}
            proposals = propose(run.model, features, sorted(videos), overrides=settings, **options)
            proposals = apply_annotation_names(proposals, videos)
            write_proposals(csv_path, proposals)
            json_path.unlink(missing_ok=True)
            if all(video.fps for video in videos.values()):
                write_proposals(json_path, proposals)

        sources = [run.get_checksum(run.model), run.get_checksum(features.path), features.stride]
        names_and_fps = {key: (video.name, video.fps) for key, video in videos.items()}
        dependencies = [sources, names_and_fps, settings, run.device]
        run.run_stage([csv_path.name, json_path.name], dependencies, write_outputs)
        write_config(run, testing=True)
        return csv_path


def evaluate_run(
    run: Run[Settings], *, protocol: str | None = None, scheduler: str | None = None
) -> dict[str, Any]:
    """Score the test proposals into `metrics.json`, and plot their recall (stage 5).

    If the annotations have labels, this also writes `detections.json` and scores it by mAP.

    Parameters
    ----------
    run : Run
        The result of `open_run`.
    protocol : {"thumos", "activitynet"}, optional
        As for `evaluate`. By default, that of the run's config.
    scheduler : str, optional
        The address of a Dask scheduler to run on.

    Returns
    -------
    dict
        The metrics of `evaluate` and `evaluate_detections`. "run" holds the recipe, settings,
        device and code version.

    Examples
    --------
    >>> metrics = evaluate_run(open_run(recipe="tuned"))  # doctest: +SKIP
    >>> recall = metrics["ar_at"]["100"]  # doctest: +SKIP
    """
    with lock_run(run, testing=True) as inputs:
        annotations, directory = inputs.tests[0].annotations, run.directory
        protocol = protocol or run.scoring_options.get("protocol")
        validate_test_annotations(annotations, protocol, run.data.fps)
        proposals_path = propose_run(run, scheduler=scheduler)

        def write_outputs() -> None:
            (directory / "detections.json").unlink(missing_ok=True)
            proposals = _read_run_proposals(run, inputs)
            metrics = evaluate(
                proposals, annotations, protocol=protocol, fps=run.data.fps, check=False
            )
            if any(video.labels for video in annotations.values()):
                try:
                    detection = _score_detections(run, inputs, proposals, metrics["protocol"])
                    metrics = merge_metrics(metrics, detection)
                except InputError as error:  # The proposal metrics are still valid.
                    metrics["notes"].append(f"no mAP: {error}")
            plot_average_recall({f"DAPs, {run.recipe}": metrics}, directory / "average_recall.png")
            plot_recall_vs_tiou(metrics, directory / "recall_vs_tiou.png")
            write_json(directory / "metrics.json", {**metrics, "run": run.get_metadata()})

        checksums = [run.get_checksum(path) for path in (proposals_path, annotations.path)]
        dependencies = [checksums, run.data.to_dict(), protocol, run.get_metadata()]
        outputs = ["metrics.json", "average_recall.png", "recall_vs_tiou.png", "detections.json"]
        metrics = json.loads(run.run_stage(outputs, dependencies, write_outputs).read_bytes())
        write_config(run, testing=True, scoring_options={"protocol": metrics["protocol"]})
        return metrics


def read_run_results(run: Run[Settings]) -> dict[str, Proposals]:
    """Return the "proposals" that `evaluate_run` has scored and, if it has a mAP, "detections"."""
    with lock_run(run, testing=True) as inputs:
        results = {"proposals": (proposals := _read_run_proposals(run, inputs))}
        if "average_mAP" not in json.loads((run.directory / "metrics.json").read_bytes()):
            return results
        if (path := run.directory / "detections.json").exists():
            stored = read_proposals(path).videos
            videos = {k: replace(v, fps=proposals.videos[k].fps) for k, v in stored.items()}
            detections = replace(proposals, videos=videos, unit="seconds", interpretation={})
        else:  # Without frame rates, they were not written.
            detections = _detect_actions(run, inputs, proposals)
        return results | {"detections": _drop_default_label(run, detections)}


def _load_detector(run: Run[Settings]) -> Any:
    from lasagne_daps.predictor import load

    return load(run.model, None, asdict(run.settings), run.device).detector


def _detect_actions(run: Run[Settings], inputs: Inputs, proposals: Proposals) -> Proposals:
    """Label a run's proposals, and write them to `detections.json` if the frame rates are known."""
    detector = _load_detector(run)
    detections = {
        video.name: detector(inputs.features, key, proposals.videos[video.name])
        for key, video in inputs.test_videos.items()
        if video.name in proposals.videos
    }
    proposals = replace(proposals, videos=detections, interpretation={})
    if all(video.fps for video in inputs.test_videos.values()):
        # Score the times that the file holds, so that `daps eval` gives the same result.
        path = run.directory / "detections.json"
        detections = {
            name: replace(video, segments=proposals.get_segments(name, "seconds", None, path))
            for name, video in detections.items()
        }
        proposals = replace(proposals, videos=detections, unit="seconds")
        write_proposals(path, proposals)
    return proposals


def _drop_default_label(run: Run[Settings], detections: Proposals) -> Proposals:
    """Remove the labels of a model that was trained without any, so that they match any class."""
    if _has_labels(run):
        return detections
    videos = {name: replace(video, labels=None) for name, video in detections.videos.items()}
    return replace(detections, videos=videos)


def _has_labels(run: Run[Settings]) -> bool:
    from lasagne_daps.detection.postprocessing import DEFAULT_LABEL

    return list(_load_detector(run).labels) != [DEFAULT_LABEL]


def _score_detections(
    run: Run[Settings], inputs: Inputs, proposals: Proposals, protocol: str
) -> dict[str, Any]:
    """Label a run's proposals, and return their mAP."""
    ground_truth = inputs.tests[0].annotations
    proposals = _drop_default_label(run, _detect_actions(run, inputs, proposals))
    labels = (compress(video.labels, ~video.ambiguous) for video in ground_truth.values())
    if not _has_labels(run) and len(set(chain(*labels))) > 1:
        raise InputError("the model was trained without labels")
    options: dict[str, Any] = {"protocol": protocol, "fps": run.data.fps, "check": False}
    metrics = evaluate_detections(proposals, ground_truth, **options)
    if (min_score := _load_detector(run).score_threshold) is None:
        return metrics
    events = {name: _select_events(video, min_score) for name, video in proposals.videos.items()}
    event_metrics = evaluate_detections(
        replace(proposals, videos=events), ground_truth, min_score=min_score, **options
    )
    metrics["notes"] += [
        "the events are the detections that subtitles show, without duplicates",
        describe_usability(event_metrics),
    ]
    return event_metrics | metrics


def _select_events(detections: VideoProposals, min_score: float) -> VideoProposals:
    """Return the ranked `detections` that reach `min_score` and do not duplicate a better one."""
    count = np.count_nonzero(detections.scores.astype(np.float64) >= min_score)
    labels = np.full(count, "") if detections.labels is None else detections.labels[:count]
    kept = suppress_duplicates(
        detections.segments[:count], labels, scores=detections.scores[:count]
    )
    segments, scores = detections.segments[kept], detections.scores[kept]
    return VideoProposals(segments, scores, detections.fps, labels[kept])


def _read_run_proposals(run: Run[Settings], inputs: Inputs) -> Proposals:
    """Read a run's `proposals.csv`, and add the frame rates and notes that scoring needs."""
    checkpoint, settings = load_model(run.model, None, asdict(run.settings))
    videos, proposals = inputs.test_videos, read_proposals(run.directory / "proposals.csv")
    lengths = get_action_lengths({k: get_action_frames(v, True) for k, v in videos.items()})
    notes = (
        describe_long_actions(lengths, settings),
        describe_skipped_videos(inputs.features, videos, settings),
    )
    synthetic = inputs.features.synthetic or checkpoint.about["synthetic"]
    proposals = replace(proposals, synthetic=synthetic, notes=tuple(filter(None, notes)))
    with_proposals = {v.name: v for v in videos.values() if v.name in proposals.videos}
    return apply_annotation_names(proposals, with_proposals)


def apply_annotation_names(proposals: Proposals, videos: Mapping[str, Video]) -> Proposals:
    """Re-key proposals from feature keys to the names in `videos`, and set their frame rates."""
    renamed = {
        video.name: replace(proposals.videos[key], fps=video.fps)
        for key, video in sorted(videos.items())
    }
    return replace(proposals, videos=renamed)
