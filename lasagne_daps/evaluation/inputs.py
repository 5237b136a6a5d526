"""Validating the evaluation options, and reading the proposals and annotations."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from lasagne_daps.common.annotations import (
    Annotations,
    Columns,
    LabelMap,
    read_annotations,
    reject_unused_options,
)
from lasagne_daps.common.annotations.video_names import match_names
from lasagne_daps.common.errors import InputError, require_positive, require_type
from lasagne_daps.common.files import PathLike
from lasagne_daps.evaluation.proposal_files import Proposals, read_proposals
from lasagne_daps.evaluation.protocols import PROTOCOLS, choose_protocol

ProposalSource = Proposals | PathLike | Mapping[str, Any]
AnnotationSource = PathLike | Mapping[str, Any]


@dataclass(frozen=True)
class EvaluationOptions:
    """The options that all scoring functions share. `evaluate` documents them."""

    protocol: str | None
    ambiguous: bool
    count_missing: bool
    max_proposals: int | None
    fps: float | None
    subset: str | None
    unit: str | None
    columns: Columns
    label_map: LabelMap
    point_length: float | None
    check: bool

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> "EvaluationOptions":
        """Select the options from the `arguments` of a function or a command."""
        return cls(**{field.name: arguments[field.name] for field in fields(cls)})

    def __post_init__(self) -> None:
        require_positive("--fps", self.fps)
        require_positive("--max-proposals", self.max_proposals, integer=True)
        require_type("protocol", self.protocol, str | None, "thumos or activitynet")
        for name in "ambiguous", "count_missing", "check":
            require_type(name, getattr(self, name), bool, "True or False")


@dataclass(frozen=True)
class EvaluationInputs:
    """One system's proposals, with the annotations, options and protocol to score them by.

    `source` is the name of the proposals in error messages.
    """

    proposals: Proposals
    source: str
    annotations: Annotations
    options: EvaluationOptions
    protocol: str

    def select_videos(self, videos: set[str]) -> "EvaluationInputs":
        """Restrict the proposals and annotations to `videos`, named as in the annotations."""
        matches = match_names(self.annotations, self.proposals.videos)
        selected = {
            proposal_name: self.proposals.videos[proposal_name]
            for name, proposal_name in matches.items()
            if name in videos
        }
        return replace(
            self,
            proposals=replace(self.proposals, videos=selected),
            annotations=self.annotations.with_videos(self.annotations[v] for v in videos),
            options=replace(self.options, check=False),
        )


def read_inputs(
    results: Sequence[ProposalSource], annotations: AnnotationSource, options: EvaluationOptions
) -> list[EvaluationInputs]:
    """Read the annotations and each of `results`, and reject `options` that have no effect."""
    format_options: dict[str, Any] = {
        "unit": options.unit,
        "columns": options.columns,
        "label_map": options.label_map,
        "point_length": options.point_length,
        "shared": True,
    }
    ground_truth = read_annotations(
        annotations, subset=options.subset, prefer="test", fps=options.fps, **format_options
    )
    protocol = choose_protocol(options.protocol, ground_truth)
    if options.max_proposals and protocol != "activitynet":
        raise InputError(
            "--max-proposals has no effect under the THUMOS14 protocol; "
            "omit it, or give --protocol activitynet"
        )
    if not options.count_missing and protocol != "thumos":
        raise InputError(
            "--drop-missing has no effect under the ActivityNet protocol, which counts every "
            "video; omit it, or give --protocol thumos"
        )
    videos = ground_truth.values()
    if options.check and not options.ambiguous and not any(v.ambiguous.any() for v in videos):
        raise InputError(f"{ground_truth.path}: has no Ambiguous row; omit --no-ambiguous")
    systems = [read_proposals(result, **format_options) for result in results]
    reject_unused_options(ground_truth, *systems)
    if options.check and ground_truth.has_scores and not any(s.has_scores for s in systems):
        raise InputError(
            f"{ground_truth.path}: has scores, and the results have none; swap the two files, or "
            "give --no-check"
        )
    sources = (str(r) if isinstance(r, str | os.PathLike) else "the proposals" for r in results)
    return [
        EvaluationInputs(proposals, source, ground_truth, options, protocol)
        for proposals, source in zip(systems, sources, strict=True)
    ]


def validate_test_annotations(
    annotations: Annotations, protocol: str | None = None, fps: float | None = None
) -> None:
    """Check, before training or inference, that proposals in frames can be scored.

    Parameters
    ----------
    annotations : Annotations
        The test annotations.
    protocol, fps
        See `evaluate`.

    Raises
    ------
    InputError
        If there is no action, or if the protocol needs a frame rate that is unknown.
    """
    unit = PROTOCOLS[choose_protocol(protocol, annotations)].unit
    annotated = [video for video in annotations.values() if len(video.ambiguous)]
    if not annotated:
        raise InputError(
            f"{annotations.path}: has no action to score; check the file and its subset"
        )
    for video in annotated:
        # A conversion raises if it is impossible. In frames, the proposals will supply the rate.
        video.frames(1) if unit == "frames" else video.seconds(fps)
