"""The feature cache that all runs share, keyed by a video's contents and by its encoding.

Layout: `<video checksum>/<key>.f32` holds feature vectors as raw little-endian float32, and
`<key>.json` next to it their `CacheEntry`. `checksums/` maps file signatures to video checksums.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from filelock import FileLock

from lasagne_daps.common.errors import InputError, translate_errors
from lasagne_daps.common.files import (
    compute_checksum,
    compute_fingerprint,
    write_atomically,
    write_json,
)
from lasagne_daps.common.runtime.cache import get_cache_directory
from lasagne_daps.common.video.decoding import VideoDecoder, open_container, read_fps
from lasagne_daps.common.video.encoding import EncodingConfig, count_resampled_frames
from lasagne_daps.common.video.pictures import is_hdr, is_mirrored

# The version is part of every key. Version 2 stored the entries next to each feature file.
FORMAT_VERSION = 3
CACHE_VARIABLE = "DAPS_FEATURE_CACHE"
_BLOCK_ROWS = 256

Blocks = Iterable[np.ndarray]


@dataclass(frozen=True)
class CacheKey:
    """What determines a video's features, apart from the encoder. `fps` is after resampling."""

    video_checksum: str
    fps: float
    stride: int


@dataclass(frozen=True)
class CacheEntry:
    """The metadata of one video's feature vectors. `rows_checksum` is that of their file."""

    key: CacheKey
    n_frames: int
    n_rows: int
    rows_checksum: str


def find_cache_directory(fallback: Path) -> Path:
    """Return the shared cache's directory, or `fallback` if the home directory is read-only."""
    if directory := os.environ.get(CACHE_VARIABLE):
        return Path(directory).absolute()
    # Any other name is that of a temporary directory, from which no run could resume.
    parent = get_cache_directory()
    return parent / "features" if parent.name == "lasagne-daps" else fallback


@dataclass(frozen=True)
class VideoFeatureCache:
    """The entries in `directory` that were computed with `config`."""

    directory: Path
    config: EncodingConfig

    def __post_init__(self) -> None:
        hint = f"set {CACHE_VARIABLE} to a writable directory"
        with translate_errors(self.directory, hint, "cannot hold the feature cache", OSError):
            # Features reveal what a video shows, so other users may not read them.
            self.directory.mkdir(0o700, parents=True, exist_ok=True)

    def compute_key(self, video: Path) -> CacheKey:
        """Return a video's key. Its contents are hashed only if its file's signature is new."""
        fps, stat = read_fps(video), video.stat()
        signature = [str(video.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
        path = self.directory / "checksums" / f"{compute_fingerprint(signature)}.json"
        try:
            checksum = json.loads(path.read_bytes())["sha256"]
        except (OSError, ValueError, TypeError, KeyError):
            checksum = compute_checksum(video)
            write_json(path, {"version": FORMAT_VERSION, "sha256": checksum})
        return CacheKey(checksum, float(self.config.rate or fps), int(self.config.stride))

    @contextmanager
    def lock(self, key: CacheKey) -> Iterator[None]:
        """Exclude other processes from a video's entries, and delete those of killed ones."""
        directory = self._get_path(key).parent
        directory.mkdir(exist_ok=True)
        with FileLock(directory / ".lock"):
            for path in directory.glob(".*.partial.*"):
                path.unlink()
            yield

    def find_entry(self, key: CacheKey) -> CacheEntry | None:
        """Return the entry for `key`, subsampling one whose stride divides `key.stride`."""
        if entry := self._load_entry(key):
            return entry
        for factor in range(2, key.stride + 1):
            finer_key = replace(key, stride=key.stride // factor)
            if key.stride % factor == 0 and (finer := self._load_entry(finer_key)):
                blocks = self._read_file(self._get_path(finer_key), factor)
                return self.write_entry(key, blocks, lambda: finer.n_frames)
        return None

    def import_version_2(self, key: CacheKey, video: Path, directory: Path) -> CacheEntry | None:
        """Copy a video's entry from `directory`, a cache of version 2, if it has a valid one."""
        encoder = self.config.encoder
        if self.config.describe_encoder().keys() != {"name", "checksum"}:
            return None
        name = compute_fingerprint([2, video.name, encoder.checksum, key.stride, self.config.rate])
        path = directory / f"{name}.f32"
        try:
            stored = json.loads(path.with_suffix(".json").read_bytes())
            checksums = stored["video_checksum"], stored["rows_checksum"]
            if checksums != (key.video_checksum, compute_checksum(path)):
                return None
            with open_container(video) as container:
                frame = next(container.decode(VideoDecoder(container, video).stream))
                if is_mirrored(frame) or is_hdr(frame):  # Version 2 decoded these incorrectly.
                    return None
        except (OSError, ValueError, TypeError, KeyError, StopIteration, InputError):
            return None
        return self.write_entry(key, self._read_file(path), lambda: stored["n_frames"])

    def encode_entry(
        self, key: CacheKey, video: Path, monitor: Callable[[Blocks], Blocks] = iter
    ) -> CacheEntry:
        """Encode `video` into the entry for `key`. Its feature vectors pass through `monitor`."""
        with open_container(video) as container:
            decoder = VideoDecoder(container, video)
            ratio = key.fps / decoder.fps
            # Close the generator first, so that its decoding thread stops before the video closes.
            with closing(self.config.encode_video(decoder)) as blocks:
                return self.write_entry(
                    key, monitor(blocks), lambda: count_resampled_frames(decoder.n_frames, ratio)
                )

    def write_entry(
        self, key: CacheKey, blocks: Blocks, count_frames: Callable[[], int]
    ) -> CacheEntry:
        """Store `blocks` of feature vectors. `count_frames` is called once they are exhausted."""
        path, n_rows = self._get_path(key), 0
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            for block in blocks:
                file.write(block.astype("<f4").tobytes())
                n_rows += len(block)
        entry = CacheEntry(key, count_frames(), n_rows, compute_checksum(path))
        write_json(path.with_suffix(".json"), {**asdict(entry), "version": FORMAT_VERSION})
        return entry

    def read_blocks(self, entry: CacheEntry) -> Iterator[np.ndarray]:
        """Yield an entry's feature vectors in blocks of shape (n, encoder.width)."""
        return self._read_file(self._get_path(entry.key))

    def _read_file(self, path: Path, step: int = 1) -> Iterator[np.ndarray]:
        feature_dim, row_index = self.config.encoder.width, 0
        with path.open("rb") as file:
            while data := file.read(_BLOCK_ROWS * feature_dim * 4):
                block = np.frombuffer(data, "<f4").reshape(-1, feature_dim)
                yield block[-row_index % step :: step]
                row_index += len(block)

    def _get_path(self, key: CacheKey) -> Path:
        name = compute_fingerprint([FORMAT_VERSION, self.config.describe_encoder(), asdict(key)])
        return self.directory / key.video_checksum / f"{name}.f32"

    def _load_entry(self, key: CacheKey) -> CacheEntry | None:
        """Return the entry for `key`, or None if it is missing or corrupt."""
        path = self._get_path(key)
        with suppress(OSError, ValueError, TypeError, KeyError, InputError):
            stored = json.loads(path.with_suffix(".json").read_bytes())
            if stored["rows_checksum"] == compute_checksum(path):
                return CacheEntry(
                    key, stored["n_frames"], stored["n_rows"], stored["rows_checksum"]
                )
        return None
