"""Choosing the annotated times that results are compared with."""

import numpy as np

from lasagne_daps.common.annotations import Video


def select_segments(video: Video, unit: str, fps: float | None) -> tuple[np.ndarray, str]:
    """Return the (M, 2) annotations to score results in `unit` at `fps` against, and their unit.

    A file's frames and seconds differ by its own rounding, so the results' unit is preferred: a
    copy of either pair of columns then equals the annotations. Returned frames are at `fps`.
    """
    is_resampled = fps and video.fps and abs(fps / video.fps - 1) > 1e-4
    has_frames = "frames" in video.bounds and not is_resampled
    if has_frames and (unit == "frames" or "seconds" not in video.bounds):
        return video.bounds["frames"], "frames"
    return video.seconds(), "seconds"
