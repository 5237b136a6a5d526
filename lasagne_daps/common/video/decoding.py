"""Decode a video file into a stream of frames at a constant frame rate."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
from tqdm import tqdm

from lasagne_daps.common.errors import InputError, translate_errors
from lasagne_daps.common.files import PathLike

MAX_PIXELS = 8192 * 8192
# A container that declares a rate above MAX_FPS is reporting its time base, not its frame rate.
MAX_FPS, DEFAULT_FPS = 300, 30
# The longest gap between two frames. Without a limit, a tiny file could take days to encode.
MAX_GAP_SECONDS = 3600
# A larger timestamp error counts as a clock reset, or as a truncated file.
TIMESTAMP_TOLERANCE_SECONDS = 1.0
# These formats record no duration, and their files can be concatenated. As in FFmpeg, a forward
# jump of more than MAX_JUMP_SECONDS in their timestamps marks the start of another recording.
CONCATENABLE_FORMATS, MAX_JUMP_SECONDS = ("mpeg", "mpegts"), 10
# Where two recordings meet, FFmpeg flags one of the last packets before the key frame as corrupt.
_MAX_CORRUPT_PACKETS_AT_JOIN = 3
_PROBLEM, _HINT = "cannot be read as a video", "replace, re-encode or remove it"
_CONTAINER_OPTIONS = {
    # FFmpeg gets an open file and no protocol, so a playlist cannot open another file or a URL.
    "protocol_whitelist": "none",
    "max_pixels": str(MAX_PIXELS),
}


class DamagedVideoError(InputError):
    """One video cannot be decoded. Extraction continues with the other videos."""


def _make_damaged_error(path: PathLike, reason: str) -> DamagedVideoError:
    return DamagedVideoError(f"{path}: {_PROBLEM} ({reason}); {_HINT}")


def _translate_av_errors(path: PathLike, exception_types: Any = (av.FFmpegError, OSError)) -> Any:
    return translate_errors(path, _HINT, _PROBLEM, exception_types, DamagedVideoError)


@contextmanager
def open_container(path: PathLike) -> Iterator[Any]:
    """Open a media file as a PyAV container that cannot access any other file or URL."""
    if not Path(path).is_file() or not os.access(path, os.R_OK):
        raise _make_damaged_error(path, "no such file, or no permission")
    if not Path(path).stat().st_size:
        raise _make_damaged_error(path, "it is empty")
    # Open by descriptor, so that FFmpeg probes the contents and does not expand % in the name.
    with os.fdopen(os.open(path, os.O_RDONLY), "rb") as file:
        with _translate_av_errors(path):
            container = av.open(file, "r", options=_CONTAINER_OPTIONS, metadata_errors="replace")
        # An OSError in the caller's block may concern another file, so it is not translated.
        with container, _translate_av_errors(path, av.FFmpegError):
            yield container


class VideoDecoder:
    """An iterable over a container's video frames. Frame i is on screen at ``i / fps`` seconds.

    Parameters
    ----------
    container : av.container.InputContainer
        The result of `open_container`.
    path : path-like
        Its file, for error messages.

    Attributes
    ----------
    fps : float
        The file's frame rate, or its average if the rate is variable.
    start_time : float
        The timestamp, in seconds, that players show as 0:00.
    duration : float
        The duration that the file declares, in seconds, or 0 if it declares none.
    n_frames : int
        The number of frames yielded so far.
    """

    def __init__(self, container: Any, path: PathLike) -> None:
        self.container, self.path, self.n_frames = container, path, 0
        self.stream = stream = container.streams.best("video")
        if (
            not stream
            or not stream.codec_context
            or stream.disposition.attached_pic in (stream.disposition)
        ):
            raise _make_damaged_error(path, "it has no video stream that FFmpeg can decode")
        stream.thread_type = "AUTO"
        stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
        # An elementary stream has no timestamps, and its average_rate is only FFmpeg's default.
        average_fps = None if container.start_time is None else stream.average_rate
        candidates = (average_fps, stream.guessed_rate, DEFAULT_FPS)
        self.fps = float(next(fps for fps in candidates if fps and 0 < fps <= MAX_FPS))
        self.start_time = (container.start_time or 0) / av.time_base
        self._is_concatenable = container.format.name in CONCATENABLE_FORMATS
        self.duration = 0 if self._is_concatenable else (container.duration or 0) / av.time_base
        # FFmpeg shortens the duration of a truncated AVI, so use the header's frame count.
        # A streamed AVI's header declares 2**30 frames.
        if container.format.name == "avi" and stream.frames < 2**30:
            self.duration = max(self.duration, float(stream.frames * stream.time_base))
        self._empty_packets_end = self.start_time

    def __iter__(self) -> Iterator[av.VideoFrame]:
        """Yield each decoded frame once per output frame that shows it: zero or more times."""
        previous, end_index = None, 0
        for frame, start, stop in self._iterate_indexed_frames():
            # If the audio starts before the video, the first frame also fills that gap.
            yield from self._repeat_frame(previous or frame, start)
            previous, end_index = frame, max(stop, start + 1, 1)
        if previous is None:
            raise _make_damaged_error(self.path, "it has no frames")
        empty_packets_end = round((self._empty_packets_end - self.start_time) * self.fps)
        yield from self._repeat_frame(previous, max(end_index, empty_packets_end))

    def iterate_with_progress(self) -> tqdm:
        """Return an iterable over the frames that shows a progress bar."""
        name, expected_count = Path(self.path).name, round(self.duration * self.fps) or None
        return tqdm(self, name, expected_count, leave=False, unit=" frames", disable=None)

    def _repeat_frame(self, frame: av.VideoFrame, stop_index: int) -> Iterator[av.VideoFrame]:
        if stop_index - self.n_frames > MAX_GAP_SECONDS * self.fps:
            raise _make_damaged_error(self.path, f"its timestamps jump by over {MAX_GAP_SECONDS} s")
        while self.n_frames < stop_index:
            self.n_frames += 1
            yield frame

    def _iterate_indexed_frames(self) -> Iterator[tuple[av.VideoFrame, int, int]]:
        """Yield each decoded frame with the range [start, stop) of output frames that it covers."""
        # AVI stores only decoding timestamps. The presentation timestamps that FFmpeg generates
        # for it are out of order.
        is_avi = self.container.format.name == "avi"
        # `position`, `previous_position`, `offset` and `length` are in units of 1 / fps seconds.
        offset, previous_position, stop = None, 0.0, 0
        max_jump = MAX_JUMP_SECONDS if self._is_concatenable else math.inf
        for frame in self._decode_frames():
            timestamp = frame.dts if is_avi else frame.pts
            if timestamp is None:
                start, length = stop, 1.0
            else:
                scale = float(self.stream.time_base) * self.fps
                position, length = timestamp * scale, (frame.duration or 0) * scale
                jump = (position - previous_position) / self.fps
                if offset is None:
                    # Align the first frame to an integer index, so that rounded timestamps do not
                    # drop or repeat frames.
                    first_index = max(0, round(position - self.start_time * self.fps))
                    offset = position - (stop if is_avi else first_index)
                elif not -TIMESTAMP_TOLERANCE_SECONDS <= jump <= max_jump:
                    offset = position - stop  # Another recording starts here.
                previous_position, start = position, round(position - offset)
            stop = start + max(1, round(length))
            yield frame, start, stop

    def _decode_frames(self) -> Iterator[av.VideoFrame]:
        """Yield the decoded frames, and raise if the file is corrupt or truncated."""
        max_end, corrupt_count = -math.inf, 0
        with _translate_av_errors(self.path):
            for packet in self.container.demux():
                if packet.pts is not None:
                    end = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                    max_end = max(max_end, end)
                if packet.stream.index != self.stream.index:
                    continue
                # An empty packet repeats the last frame, but would flush the decoder.
                if not packet.size and packet.pts is not None:
                    self._empty_packets_end = end
                    continue
                frames = packet.decode()
                is_affected = packet.is_corrupt or (corrupt_count and not packet.is_keyframe)
                corrupt_count = corrupt_count + 1 if is_affected else 0
                may_be_join = self._is_concatenable and packet.size
                max_corrupt = _MAX_CORRUPT_PACKETS_AT_JOIN if may_be_join else 0
                if corrupt_count > max_corrupt or any(frame.is_corrupt for frame in frames):
                    seconds = self.n_frames / self.fps
                    raise _make_damaged_error(self.path, f"corrupt data at {seconds:.1f} s")
                yield from frames
        # A truncated file decodes without an error, so compare with the declared duration. Some
        # formats measure it from the first timestamp, and others from zero.
        tolerance, decoded = TIMESTAMP_TOLERANCE_SECONDS + 1 / self.fps, max_end - self.start_time
        if (
            -math.inf < decoded < self.duration - tolerance
            and abs(max_end - self.duration) > tolerance
        ):
            reason = f"it stops at {decoded:.1f} s of {self.duration:.1f} s"
            raise _make_damaged_error(self.path, reason)


def read_fps(path: PathLike) -> float:
    """Return a video file's frame rate."""
    with open_container(path) as container:
        return VideoDecoder(container, path).fps


def read_duration(path: PathLike) -> float:
    """Return a video file's duration in seconds, decoding it only if its header is unreliable."""
    with open_container(path) as container:
        decoder = VideoDecoder(container, path)
        # A declared duration may be measured from zero, and so include a late start time.
        declared = decoder.duration if decoder.start_time < TIMESTAMP_TOLERANCE_SECONDS else 0
        return declared or sum(1 for _ in decoder) / decoder.fps
