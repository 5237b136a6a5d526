"""Loading and matching the submission and references, for both evaluators."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lasagne_daps.common.annotations import Annotations, read_annotations
from lasagne_daps.common.annotations.video_names import match_names
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.files import PathLike, compute_fingerprint
from lasagne_daps.common.scoring.conversion import select_segments
from lasagne_daps.common.scoring.unit_checks import VideoSegments, check_time_scales
from lasagne_daps.common.version import get_code_version
from wsdec_theano.submissions import Event, Submission, read_submission

SubmissionSource = Submission | PathLike | Mapping[str, Any]
Reference = PathLike | Mapping[str, Any]
References = Sequence[Reference] | Reference


@dataclass(frozen=True)
class ScoringInputs:
    """A submission and its references, with videos keyed by their names in the references."""

    submission_name: str
    """The submission's name in error messages."""
    predicted: dict[str, list[Event]]
    annotated: dict[str, list[list[Event]]]
    """Each reference video's events, in one list for each file that has the video."""
    queries: dict[str, list[list[Event]]]
    """The same events, in one list for each sentence, which may have several windows."""
    provenance: str
    """The part of a signature that identifies the data and the code."""
    durations: dict[str, float]
    reference_names: str
    """The references' names in error messages."""
    submission_interpretation: dict[str, Any]
    reference_interpretations: list[dict[str, Any]]

    def check_time_scales(
        self, ground_truth: Mapping[str, np.ndarray], *, annotated: bool = True
    ) -> list[str]:
        """Check that the predictions and `ground_truth` are in one unit, and return any note.

        Pass `annotated=False` if `ground_truth` comes from the submission's own `gt_timestamp`.
        """
        durations = self.durations if annotated else {}
        videos = (
            VideoSegments(
                get_event_bounds(self.predicted.get(name, [])), bounds, durations.get(name)
            )
            for name, bounds in ground_truth.items()
        )
        source = self.reference_names if annotated else 'its "gt_timestamp"'
        return check_time_scales(videos, self.submission_name, source)

    def get_interpretation(self, task: str) -> dict[str, Any]:
        """Return how the files were read, with the submission under the key `task`."""
        return {"references": self.reference_interpretations, task: self.submission_interpretation}


def load_submission(result: SubmissionSource) -> tuple[Submission, str]:
    """Read a submission, and return it with its name for error messages."""
    submission = read_submission(result)
    return submission, submission.origin.name


def load_references(references: References | None) -> list[Annotations]:
    """Read each reference file, unless it is already an `Annotations`."""
    if references is None:
        return []
    files: Any = references if isinstance(references, list | tuple) else [references]
    return [r if isinstance(r, Annotations) else read_annotations(r, prefer="test") for r in files]


def load_inputs(
    submission: Submission, submission_name: str, references: References | None
) -> ScoringInputs:
    """Read the references, and match their video names with the submission's."""
    files = load_references(references)
    file_events = [get_reference_events(file, submission.origin.frame_rates) for file in files]
    annotated: dict[str, list[list[Event]]] = {}
    queries: dict[str, list[list[Event]]] = {}
    durations = {}
    for file, events_by_video in zip(files, file_events, strict=True):
        matched = match_names(list(events_by_video), list(annotated))
        for name, events in events_by_video.items():
            annotated.setdefault(matched.get(name, name), []).append(events)
            video = file[name]
            groups = ([events[row] for row in rows] for rows in video.group_windows())
            queries.setdefault(matched.get(name, name), []).extend(groups)
            if length := video.duration or (
                video.fps and video.n_frames and video.n_frames / video.fps
            ):
                durations[matched.get(name, name)] = length
    annotated = dict(sorted(annotated.items()))  # Makes resamples independent of file order.

    renamed = {
        new: old
        for old, new in match_names(list(annotated), submission.videos, strict=True).items()
    }
    paths = ", ".join(str(file.path) for file in files)
    if files and not renamed:
        raise InputError(
            f"{submission_name} (videos like {next(iter(submission.videos), None)!r}) shares no "
            f"video with {paths} (videos like {next(iter(annotated))!r}); "
            "score it against the split that it was made for"
        )
    predicted = {renamed.get(name, name): events for name, events in submission.videos.items()}
    provenance = (
        f"predictions:{_compute_checksum(submission.videos)}"
        f"|references:{'+'.join(map(_compute_checksum, file_events)) or 'none'}"
        f"|code:{get_code_version()}{'|synthetic' if submission.synthetic else ''}"
    )
    return ScoringInputs(
        submission_name,
        predicted,
        annotated,
        queries,
        provenance,
        durations,
        paths,
        submission.origin.interpretation,
        [file.interpretation for file in files],
    )


def get_event_bounds(events: Sequence[Event]) -> np.ndarray:
    """Return the (n, 2) starts and ends of `events`."""
    return np.array([(event.start, event.end) for event in events], float).reshape(-1, 2)


def compute_official_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Compute densevid_eval's IoU of (..., 2) segments, with broadcasting.

    It adds 1e-8 to the union, so an exact half overlap is below 0.5, unlike in `compute_tiou`.
    """
    (a0, a1), (b0, b1) = np.moveaxis(a, -1, 0), np.moveaxis(b, -1, 0)
    intersection = np.maximum(0, np.minimum(a1, b1) - np.maximum(a0, b0))
    union = np.minimum(np.maximum(a1, b1) - np.minimum(a0, b0), a1 - a0 + b1 - b0)
    return intersection / (np.maximum(union, 0) + 1e-8)


def get_reference_events(
    annotations: Annotations, frame_rates: Mapping[str, float] | None = None
) -> dict[str, list[Event]]:
    """Return the events of each video that has sentences.

    `frame_rates` converted the submission's videos from frames, and do the same for the references.
    """
    frame_rates, events_by_video = frame_rates or {}, {}
    fps_by_video = {k: frame_rates[v] for k, v in match_names(annotations, frame_rates).items()}
    for name, video in annotations.items():
        if not video.sentences:
            continue
        if not video.timed:
            raise InputError(
                f"{annotations.path}: video {name!r} has no timestamps; "
                "scoring needs references with timestamps, although training does not"
            )
        fps = fps_by_video.get(name)
        segments, unit = select_segments(video, "frames" if fps else "seconds", fps)
        if unit == "frames":
            segments = segments / fps if fps else video.seconds()
        rows = zip(segments.astype(float).tolist(), video.sentences, strict=True)
        events_by_video[name] = [Event(start, end, sentence) for (start, end), sentence in rows]
    if not events_by_video:
        raise InputError(
            f'{annotations.path}: has no sentences; give each video "segments" and "sentences", '
            "or a table with a column 'sentence'"
        )
    return events_by_video


def _compute_checksum(videos: dict[str, list[Event]]) -> str:
    """Hash the names, sentences and times, independently of the file's formatting."""
    return compute_fingerprint(
        {
            name: [
                (e.sentence, *map(float, (e.start, e.end, *(e.ground_truth or ())))) for e in events
            ]
            for name, events in videos.items()
        }
    )
