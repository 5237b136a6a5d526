"""Transcode any video to a small preview that all browsers play: H.264 and AAC in MP4.

It uses the same decoder as feature extraction, so its timestamps match those of the results.
"""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from lasagne_daps.common.files import PathLike
from lasagne_daps.common.video.audio import SAMPLE_RATE, iterate_audio
from lasagne_daps.common.video.decoding import VideoDecoder, open_container
from lasagne_daps.common.video.pictures import convert_to_rgb

MAX_SIDE_PIXELS = 640


def write_preview(path: Path, video: PathLike) -> float:
    """Write the preview of `video` to `path`, and return its duration in seconds."""
    with (
        open_container(video) as video_source,
        open_container(video) as audio_source,
        path.open("wb") as file,
        av.open(file, "w", "mp4") as output,
    ):
        decoder = VideoDecoder(video_source, video)
        fps = Fraction(decoder.fps).limit_denominator(10_000)
        # A key frame every two seconds makes seeking fast.
        options = {"preset": "veryfast", "crf": "28", "g": str(1 + round(2 * fps))}
        video_stream = output.add_stream("libx264", fps, options)
        source_audio_stream = audio_source.streams.best("audio")
        if has_audio := source_audio_stream and source_audio_stream.codec_context:
            audio_stream = output.add_stream("aac", SAMPLE_RATE, layout="mono", bit_rate=48_000)
        for index, frame in enumerate(_iterate_scaled_frames(decoder)):
            if not index:
                video_stream.width, video_stream.height = frame.width, frame.height
            frame.pts = index
            output.mux(video_stream.encode(frame))
        output.mux(video_stream.encode())
        if has_audio:
            for samples in iterate_audio(audio_source, source_audio_stream, decoder.start_time):
                output.mux(audio_stream.encode(samples))
            output.mux(audio_stream.encode())
    return decoder.n_frames / decoder.fps


def _iterate_scaled_frames(decoder: VideoDecoder) -> Iterator[av.VideoFrame]:
    """Yield rotated frames with square pixels and constant, even dimensions."""
    reformatter, size = VideoReformatter(), None
    for frame in decoder.iterate_with_progress():
        if size is None:
            sides = (frame.width * float(decoder.stream.sample_aspect_ratio or 1), frame.height)
            scale = min(1, MAX_SIDE_PIXELS / max(sides))
            size = [2 * max(1, round(side * scale / 2)) for side in sides]
        pixels = convert_to_rgb(frame, reformatter, size[0], size[1])
        yield av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
