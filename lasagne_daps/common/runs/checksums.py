"""Checksums of a run's inputs: computing them once, and verifying those of a config file."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn

from lasagne_daps.common.errors import InputError
from lasagne_daps.common.files import PathLike, compute_checksum, compute_fingerprint
from lasagne_daps.common.runs.datasets import SYNTHETIC
from lasagne_daps.common.runs.options import RunOptions

# The checksum of a larger file is recomputed only if its size or timestamps change.
_CACHE_MIN_BYTES = 64 << 20
_process_cache: dict[tuple[Path, str], str] = {}

ChecksumCache = dict[str, list[str]]


def get_cached_checksum(path: PathLike, cache: ChecksumCache) -> str:
    """Return a file's checksum. That of a large file is read from `cache`, or added to it."""
    path = Path(path).resolve()
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    stats = [file.stat() for file in files if file.exists()]
    if sum(stat.st_size for stat in stats) < _CACHE_MIN_BYTES:
        return compute_checksum(path)
    signature = compute_fingerprint([(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats])
    if cache.get(str(path), [None])[0] != signature:
        if (path, signature) not in _process_cache:
            _process_cache[path, signature] = compute_checksum(path)
        cache[str(path)] = [signature, _process_cache[path, signature]]
    return cache[str(path)][1]


def list_input_files(options: RunOptions) -> dict[str, tuple[PathLike, ...]]:
    """Return the inputs that have one checksum each, by their key in a config file."""
    data = options.data
    files = {"features": (data.features,), "train": data.trains, "test": data.tests}
    files["label_map"] = (data.label_map_file,)
    files |= {key: (getattr(options, key),) for key in ("init", "model")}
    return {key: paths for key, group in files.items() if (paths := tuple(filter(None, group)))}


def compute_input_checksums(
    options: RunOptions, get_checksum: Callable[[PathLike], str] = compute_checksum
) -> dict[str, Any]:
    """Return the `[checksums]` table of the files of `list_input_files`."""
    checksums = {k: list(map(get_checksum, v)) for k, v in list_input_files(options).items()}
    return {key: values if len(values) > 1 else values[0] for key, values in checksums.items()}


def verify_checksums(options: RunOptions) -> None:
    """Raise `InputError` unless the files of `list_input_files` match `options.checksums`."""
    files = list_input_files(options)
    for key, expected in options.checksums.items():
        if key in ("videos", "encoder"):
            if not options.videos:
                _raise_count_error(options, key, 1, 0)
            continue
        if len(paths := files.get(key, ())) != len(expected):
            _raise_count_error(options, key, len(expected), len(paths))
        for path, checksum in zip(paths, expected, strict=True):
            if get_cached_checksum(path, {}) != checksum:
                raise _make_mismatch_error(options, key, path)


def verify_video_checksums(options: RunOptions, files: Mapping[str, Path], encoder: str) -> None:
    """Raise `InputError` unless the video `files` and the `encoder` match `options.checksums`."""
    if options.checksums.get("encoder", encoder) != encoder:
        raise _make_mismatch_error(options, "encoder", options.weights or "the default encoder")
    for name, checksum in options.checksums.get("videos", {}).items():
        if name in files and get_cached_checksum(files[name], {}) != checksum:
            raise _make_mismatch_error(options, "videos", files[name])


def _make_mismatch_error(options: RunOptions, key: str, path: object) -> InputError:
    flag = format_flag("weights" if key == "encoder" else key)
    fix = f"give the original with {flag}"
    if options.data.name == SYNTHETIC and key in ("features", "train", "test"):
        fix = "delete its directory to generate it again"
    return InputError(
        f"{path}: its checksum differs from the one in {options.config}; {fix}, or delete "
        f"`checksums.{key}` there to accept other data"
    )


def format_flag(key: str) -> str:
    """Return the command-line option and the `make` variable of a config file's key."""
    return f"--{key.replace('_', '-')} ({key.upper()}=)"


def _raise_count_error(options: RunOptions, key: str, expected: int, actual: int) -> NoReturn:
    raise InputError(
        f"{options.config}: `checksums.{key}` describes {expected} file{'s' * (expected != 1)}, "
        f"and the run has {actual}; give the original with "
        f"{format_flag('videos' if key == 'encoder' else key)}, or delete that checksum"
    )
