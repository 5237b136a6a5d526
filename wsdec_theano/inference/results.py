"""Writing events in the format that each output file's suffix selects."""

from collections.abc import Mapping, Sequence

import numpy as np

from lasagne_daps.common.annotations import Video
from lasagne_daps.common.files import PathLike
from lasagne_daps.common.viewing.cues import Cue, suppress_duplicates
from lasagne_daps.common.viewing.outputs import (
    VIEW_SUFFIXES,
    get_suffix,
    make_annotation_cues,
    validate_output_paths,
    write_view,
)
from wsdec_theano.submissions import Submission, write_submission


def check_outputs(paths: Sequence[PathLike], *, videos: int) -> None:
    """Raise `InputError` if `write_results` could not write `paths` for this many `videos`."""
    validate_output_paths(paths, (".json", ".csv"), videos)


def write_results(
    paths: Sequence[PathLike],
    submission: Submission,
    *,
    video: PathLike | None = None,
    annotations: Mapping[str, Video] | None = None,
    duration: float | None = None,
) -> None:
    """Write captions or localized sentences to one or more files.

    Parameters
    ----------
    paths : sequence of str or path
        The suffix selects the format: ActivityNet's submission format (.json), a table (.csv),
        subtitles (.vtt, .srt) or a timeline page (.html). Subtitles and pages need a submission
        with exactly one video, and omit duplicate captions.
    submission : Submission
        The result of `caption` or `localize`.
    video : str or path, optional
        The video file that a page plays.
    annotations : mapping of str to Video, optional
        The ground truth to show on a page, from `read_annotations`.
    duration : float, optional
        The video's length in seconds. Without `video`, a page reports a file of another length.
    """
    check_outputs(paths, videos=len(submission.videos))
    for path in paths:
        if get_suffix(path) not in VIEW_SUFFIXES:
            write_submission(path, submission)
            continue
        [(name, events)] = submission.videos.items()
        cues = [Cue(event.start, event.end, event.sentence) for event in events if event.sentence]
        if not submission.sentences_given:
            segments = np.array([(cue.start, cue.end) for cue in cues])
            cues = [cues[i] for i in suppress_duplicates(segments, [cue.text for cue in cues])]
        ground_truth = make_annotation_cues(annotations or {}, name, None, "sentences")
        write_view(path, name, cues, video, submission.synthetic, ground_truth, duration=duration)
