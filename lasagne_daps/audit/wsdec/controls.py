"""Controls for WS-DEC: captions and segments that do not depend on the video's content."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lasagne_daps.audit.plan import RANDOM, SHUFFLED
from lasagne_daps.common.annotations import Annotations, Video
from lasagne_daps.common.segments import compute_tiou
from wsdec_theano.inference.algorithm2 import to_clipped_bounds
from wsdec_theano.model.vocabulary import split_words
from wsdec_theano.submissions import Event, Submission

WHOLE_VIDEO, BEST_CONSTANT = "The whole video", "The best constant segment"
CONTROLS = (WHOLE_VIDEO, BEST_CONSTANT, RANDOM, SHUFFLED)


class Submissions(NamedTuple):
    """One system's results for both tasks."""

    captions: Submission
    localization: Submission


def get_duration(video: Video) -> float:
    """Return the annotated duration in seconds, or else the end of the last event."""
    return video.duration or float(video.seconds().max(initial=1))


def make_constant_submissions(
    ground_truth: Annotations, segments: np.ndarray, sentence: str, synthetic: bool = False
) -> Submissions:
    """Return the same `segments` (in fractions of the video) and `sentence` for every video.

    For localization, the annotated sentences are assigned to the segments in rotation.
    """
    captions, localized, offset = {}, {}, 0
    for name, video in ground_truth.items():
        bounds = (segments * get_duration(video)).tolist()
        events = captions[name] = [Event(start, end, sentence) for start, end in bounds]
        annotated = zip(video.sentences, video.seconds().tolist(), strict=True)
        localized[name] = [
            replace(events[i % len(events)], sentence=text, ground_truth=tuple(times))
            for i, (text, times) in enumerate(annotated, offset)
        ]
        offset += len(video.sentences)
    return Submissions(Submission(captions, synthetic), Submission(localized, synthetic))


def find_best_constant_segment(videos: Collection[Video]) -> np.ndarray:
    """Return the (start, end), in fractions of the video, with the best mIoU on `videos`."""
    events = np.concatenate([v.seconds() / get_duration(v) for v in videos])
    grid = np.stack(np.triu_indices(101, 1), axis=1) / 100
    return grid[np.argmax([compute_tiou(segment, events).mean() for segment in grid])]


def make_controls(
    training: Collection[Video], ground_truth: Annotations, captions: Submission, seed: int
) -> dict[str, Submissions]:
    """Return constant and random segments, captioned with the most frequent training sentence.

    CIDEr and recall grow with the number of events, so each control has as many per video as the
    model's `captions`. The best constant segment needs timestamps in `training`.
    """
    counts = Counter(" ".join(split_words(s)) for v in training for s in v.sentences)
    sentence = counts.most_common(1)[0][0]
    n_events = max(1, round(np.mean([len(events) for events in captions.videos.values()])))
    # Localization uses all of these, so that different sentences get different segments.
    random_segments = to_clipped_bounds(np.random.default_rng(seed).random((1000, 2)))

    def make_submissions(segments: np.ndarray) -> Submissions:
        return make_constant_submissions(ground_truth, segments, sentence, captions.synthetic)

    controls = {
        WHOLE_VIDEO: make_submissions(np.tile([0.0, 1.0], (n_events, 1))),
        RANDOM: Submissions(
            make_submissions(random_segments[:n_events]).captions,
            make_submissions(random_segments).localization,
        ),
    }
    if timed := [video for video in training if video.timed]:
        best_segment = find_best_constant_segment(timed)
        controls[BEST_CONSTANT] = make_submissions(np.tile(best_segment, (n_events, 1)))
    return controls
