"""Cut segments of a video into MP4 files, with H.264 and AAC.

Clips are re-encoded from `VideoDecoder`'s frames, so they start and end at exactly the frames that
the results refer to. Copying packets could only start at a key frame.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from fractions import Fraction
from itertools import count, repeat
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from lasagne_daps.common.files import write_atomically
from lasagne_daps.common.video.audio import SAMPLE_RATE, iterate_audio
from lasagne_daps.common.video.decoding import VideoDecoder, open_container
from lasagne_daps.common.video.pictures import MAX_HDR_SIDE, convert_to_rgb, is_hdr

# The code, in ITU-T H.273, of the matrix with which FFmpeg converts untagged RGB to YUV.
_BT601_MATRIX = 6


class Clip(NamedTuple):
    """A segment in seconds, and the file to write it to."""

    start: float
    end: float
    path: Path


def write_clips(video: Path, clips: Sequence[Clip]) -> None:
    """Write the `clips` of `video` in one pass. A clip that is newer than the video is kept."""
    modified = video.stat().st_mtime_ns
    pending = deque(
        clip
        for clip in sorted(clips)
        if not (clip.path.exists() and clip.path.stat().st_mtime_ns >= modified)
    )
    if not pending:
        return
    with (
        open_container(video) as source,
        open_container(video) as audio_source,
        ExitStack() as stack,
    ):
        decoder, reformatter = VideoDecoder(source, video), VideoReformatter()
        fps, size, writers = decoder.fps, None, list[tuple[int, _ClipWriter]]()
        frames = stack.enter_context(decoder.iterate_with_progress())
        audio_blocks = _iterate_frame_audio(audio_source, decoder)
        for index, (frame, samples) in enumerate(zip(frames, audio_blocks, strict=False)):
            starting = []
            while pending and round(pending[0].start * fps) <= index:
                starting.append(pending.popleft())
            if not (starting or writers):
                continue
            size = size or _compute_size(frame, decoder)
            image = np.ascontiguousarray(convert_to_rgb(frame, reformatter, *size))
            for clip in starting:
                writer = _ClipWriter(clip.path, fps, image.shape, samples is not None)
                writers.append((round(clip.end * fps), writer))
                stack.enter_context(writer.resources)
            for stop_index, writer in writers:
                writer.add_frame(image, samples)
                if stop_index <= index + 1:
                    writer.close()
            writers = [(stop, writer) for stop, writer in writers if stop > index + 1]
            if not (pending or writers):
                break
        for _, writer in writers:
            writer.close()


class _ClipWriter:
    """An MP4 file that appears at its path only once it is closed."""

    def __init__(self, path: Path, fps: float, shape: tuple[int, ...], has_audio: bool) -> None:
        with ExitStack() as stack:
            file = stack.enter_context(stack.enter_context(write_atomically(path)).open("wb"))
            self.output: Any = stack.enter_context(av.open(file, "w", "mp4"))
            rate, options = Fraction(fps).limit_denominator(10_000), {"preset": "veryfast"}
            self.video: Any = self.output.add_stream("libx264", rate, options)
            self.video.height, self.video.width = shape[:2]
            self.video.codec_context.colorspace = _BT601_MATRIX
            self.audio: Any = None
            if has_audio:
                self.audio = self.output.add_stream("aac", SAMPLE_RATE, layout="stereo")
            self.resources = stack.pop_all()
        self.n_frames = self.n_samples = 0

    def add_frame(self, image: np.ndarray, samples: np.ndarray | None) -> None:
        frame = av.VideoFrame.from_ndarray(image, "rgb24")
        frame.pts, self.n_frames = self.n_frames, self.n_frames + 1
        self.output.mux(self.video.encode(frame))
        if samples is not None:
            block = av.AudioFrame.from_ndarray(samples, "fltp", "stereo")
            block.sample_rate, block.pts = SAMPLE_RATE, self.n_samples
            self.n_samples += block.samples
            self.output.mux(self.audio.encode(block))

    def close(self) -> None:
        self.output.mux(self.video.encode() + (self.audio.encode() if self.audio else []))
        self.resources.close()
        self.output = self.video = self.audio = None  # Frees the encoders' buffers.


def _compute_size(frame: av.VideoFrame, decoder: VideoDecoder) -> list[int]:
    """Return an even width and height that give square pixels."""
    sides = frame.width * float(decoder.stream.sample_aspect_ratio or 1), frame.height
    scale = min(1, MAX_HDR_SIDE / max(sides)) if is_hdr(frame) else 1
    return [2 * max(1, round(side * scale / 2)) for side in sides]


def _iterate_frame_audio(container: Any, decoder: VideoDecoder) -> Iterator[np.ndarray | None]:
    """Yield the (2, n) stereo samples of each video frame without end, or None without audio."""
    stream = container.streams.best("audio")
    if not (stream and stream.codec_context):
        yield from repeat(None)
    resampler = av.AudioResampler("fltp", "stereo", SAMPLE_RATE)
    decoded = iterate_audio(container, stream, decoder.start_time)
    blocks = (block.to_ndarray() for frame in decoded for block in resampler.resample(frame))
    buffer, silence = np.zeros((2, 0), np.float32), np.zeros((2, 1024), np.float32)
    for index in count():
        start, stop = (round(i * SAMPLE_RATE / decoder.fps) for i in (index, index + 1))
        while buffer.shape[1] < stop - start:
            buffer = np.hstack([buffer, next(blocks, silence)])
        yield np.ascontiguousarray(buffer[:, : stop - start])
        buffer = buffer[:, stop - start :]
