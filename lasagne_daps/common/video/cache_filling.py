"""Encode the videos that the feature cache lacks, locally or on a cluster."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from lasagne_daps.common.errors import logger
from lasagne_daps.common.parallel import run_jobs
from lasagne_daps.common.video.decoding import DamagedVideoError, read_duration
from lasagne_daps.common.video.encoding import EncodingConfig, release_encoder
from lasagne_daps.common.video.feature_cache import Blocks, CacheEntry, CacheKey, VideoFeatureCache

# The throughput is measured on this much encoding, and its result is kept.
CALIBRATION_SECONDS = 1.0


def fill_cache(
    cache: VideoFeatureCache, files: dict[str, Path], old_directory: Path, scheduler: str | None
) -> dict[str, CacheEntry | str]:
    """Return each video's entry, or its error message if it is damaged.

    `old_directory` is where an earlier release would have cached these videos.
    """
    results: dict[str, CacheEntry | str] = {}
    pending: dict[str, CacheKey] = {}
    seconds = n_rows = 0.0
    for name, video in files.items():
        try:
            key = cache.compute_key(video)
            with cache.lock(key):
                entry = cache.find_entry(key) or cache.import_version_2(key, video, old_directory)
            if entry:
                results[name] = entry
                continue
            duration = read_duration(video)
        except DamagedVideoError as error:
            results[name] = str(error)
            continue
        pending[name] = key
        seconds, n_rows = seconds + duration, n_rows + duration * key.fps / key.stride
    if pending:
        logger.info(
            "Encoding %d of %d videos (%s) with %s, into the cache %s",
            *(len(pending), len(files), format_duration(seconds)),
            *(cache.config.encoder.name, cache.directory),
        )
        jobs = [(key, files[name]) for name, key in pending.items()]
        try:
            entries = (
                _encode_on_cluster(cache, jobs, scheduler)
                if scheduler
                else _encode_locally(cache, jobs, n_rows)
            )
            results.update(zip(pending, entries, strict=True))
        finally:
            release_encoder()
    return {name: results[name] for name in files}


def format_duration(seconds: float) -> str:
    """Format a duration in the largest unit of which it has at least two."""
    if seconds < 120:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


class _TimeEstimator:
    """Logs the expected time for `total_rows` feature vectors, from the first ones."""

    def __init__(self, total_rows: float) -> None:
        self.total_rows, self.n_rows, self.is_logged = total_rows, 0, False
        self.start_time = time.perf_counter()

    def monitor_blocks(self, blocks: Blocks) -> Iterator[np.ndarray]:
        for block in blocks:
            self.n_rows += len(block)
            if time.perf_counter() - self.start_time >= CALIBRATION_SECONDS:
                self._log_once()
            yield block
        self._log_once()

    def _log_once(self) -> None:
        if not self.is_logged:
            seconds = (time.perf_counter() - self.start_time) * self.total_rows / self.n_rows
            logger.info("Expected encoding time: about %s", format_duration(seconds))
            self.is_logged = True


def _encode_locally(
    cache: VideoFeatureCache, jobs: list[tuple[CacheKey, Path]], n_rows: float
) -> Iterator[CacheEntry | str]:
    cache.config.load_network()  # Compilation is not part of the throughput.
    monitor = _TimeEstimator(n_rows).monitor_blocks

    def encode_video(job: tuple[CacheKey, Path]) -> CacheEntry | str:
        key, video = job
        try:
            # Another process, or a copy of the video, may have added the entry in the meantime.
            with cache.lock(key):
                return cache.find_entry(key) or cache.encode_entry(key, video, monitor)
        except DamagedVideoError as error:
            return str(error)

    return run_jobs(encode_video, jobs, cache.config.encoder.name)


def _encode_on_cluster(
    cache: VideoFeatureCache, jobs: list[tuple[CacheKey, Path]], scheduler: str
) -> Iterator[CacheEntry | str]:
    """Workers return their feature vectors, because they may not share this home directory."""
    job = partial(_encode_on_worker, cache.config)
    for result in run_jobs(job, jobs, cache.config.encoder.name, scheduler):
        if isinstance(result, str):
            yield result
            continue
        entry, blocks = result
        with cache.lock(entry.key):
            cache.write_entry(entry.key, blocks, lambda: entry.n_frames)  # noqa: B023
        yield entry


def _encode_on_worker(
    config: EncodingConfig, job: tuple[CacheKey, Path]
) -> tuple[CacheEntry, list[np.ndarray]] | str:
    with TemporaryDirectory() as directory:
        cache = VideoFeatureCache(Path(directory), config)
        try:
            entry = cache.encode_entry(*job)
        except DamagedVideoError as error:
            return str(error)
        return entry, list(cache.read_blocks(entry))
