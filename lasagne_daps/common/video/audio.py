"""Decode a video's audio on the time axis of its frames."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import av

SAMPLE_RATE = 48_000


def iterate_audio(container: Any, stream: Any, start_time: float) -> Iterator[Any]:
    """Yield audio frames from time zero, with silence in gaps. Stop early on corrupt audio."""
    with suppress(av.FFmpegError, ValueError):
        graph = av.filter.Graph()
        graph.link_nodes(
            graph.add_abuffer(template=stream),
            graph.add("asetpts", f"PTS-({start_time})/TB"),
            graph.add("aresample", f"{SAMPLE_RATE}:async=1:first_pts=0"),
            graph.add("abuffersink"),
        ).configure()
        for samples in container.decode(stream):
            graph.push(samples)
            with suppress(BlockingIOError):
                while True:
                    yield graph.pull()
