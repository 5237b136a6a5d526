"""Extract the features of a set of videos into one feature file."""

import glob
import json
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from tqdm import tqdm

from lasagne_daps.common.annotations import read_annotations
from lasagne_daps.common.annotations.video_names import match_names
from lasagne_daps.common.errors import InputError, logger, require_positive
from lasagne_daps.common.features import open_features, write_features
from lasagne_daps.common.files import (
    PathLike,
    compute_checksum,
    compute_fingerprint,
    write_json,
    write_text,
)
from lasagne_daps.common.video.cache_filling import fill_cache
from lasagne_daps.common.video.encoding import Encoder, EncodingConfig
from lasagne_daps.common.video.feature_cache import (
    CacheEntry,
    VideoFeatureCache,
    find_cache_directory,
)
from lasagne_daps.common.video.pca import DEFAULT_N_COMPONENTS, Pca, fit_pca, read_pca

# A file in the state directory with the fingerprint of the output's inputs, and its checksum.
_MANIFEST_NAME = "output.json"


@dataclass(frozen=True)
class ExtractionResult:
    """The result of `extract_features`.

    Parameters
    ----------
    videos : list of str
        The names of the videos in the feature file.
    failed : dict of str to str
        A one-line error message for each video that was skipped.
    pca : Path or None
        The PCA file that was applied.
    """

    videos: list[str]
    failed: dict[str, str]
    pca: Path | None


def get_pca_path(output_path: PathLike) -> Path:
    """Return the path at which `extract_features` stores the PCA that it fits.

    Parameters
    ----------
    output_path : path-like
        The feature file.

    Returns
    -------
    Path
        `output_path` with the suffix ".pca.hdf5".
    """
    return Path(output_path).with_suffix(".pca.hdf5")


def run_extraction(
    files: dict[str, Path],
    output_path: PathLike,
    config: EncodingConfig,
    *,
    pca: PathLike | None = None,
    fit_on: PathLike | Collection[str] | None = None,
    n_components: int | None = None,
    scheduler: str | None = None,
) -> ExtractionResult:
    """Encode `files`, a path for each video name, and write their features to `output_path`.

    `common.encoders.extract_features` documents the keyword parameters; `n_components` is its
    `width`.
    """
    if pca is not None and fit_on is not None:
        raise InputError(
            f"{pca}: a PCA is either loaded or fitted; give --pca or --fit-on, not both"
        )
    require_positive("--width", n_components, integer=True)
    if n_components and pca is None and fit_on is None:
        raise InputError(
            "--width is the number of PCA components; give --fit-on or --pca, or leave it out"
        )
    output_path, encoder = Path(output_path), config.encoder
    state_directory = Path(f"{output_path.absolute()}.{encoder.layer}")
    manifest_path = state_directory / _MANIFEST_NAME
    _reject_foreign_output(output_path, manifest_path)
    training = None if fit_on is None else _resolve_training_videos(fit_on, files)
    fitted_path, fitted_components = get_pca_path(output_path), n_components or DEFAULT_N_COMPONENTS
    pca_path = fitted_path if training else None if pca is None else Path(pca)
    with _lock_output(state_directory, output_path):
        cache = VideoFeatureCache(find_cache_directory(state_directory), config)
        # Validate an existing PCA first, because encoding can take hours.
        projection = None
        if pca_path and (not training or pca_path.exists()):
            projection = _load_pca(pca_path, None if training else n_components, encoder)
        if projection and training:
            held_out = files.keys() - training
            _check_pca_reuse(projection, fitted_path, fitted_components, held_out, training)
        entries, failed = _split_results(fill_cache(cache, files, state_directory, scheduler))
        if training and not projection:
            training_entries = {name: entries[name] for name in training if name in entries}
            _fit_pca_on_cache(fitted_path, cache, training_entries, fitted_components)
            projection = read_pca(fitted_path)
        _write_feature_file(output_path, manifest_path, cache, entries, projection)
    return ExtractionResult(list(entries), failed, pca_path)


def report_failed_videos(failed: dict[str, str], output_path: PathLike) -> None:
    """Print the error message of each video in `failed`, and then raise if there are any."""
    if failed:
        print(*failed.values(), sep="\n", file=sys.stderr)
        raise InputError(
            f"{output_path}: the {len(failed)} videos above are missing from it; fix or remove them"
        )


def get_provenance(config: EncodingConfig, fps: float | None) -> dict[str, Any]:
    """Return the keyword arguments of `write_features` that record `config` and a common `fps`."""
    encoder = config.encoder
    provenance = {"encoder": encoder.name, "weights": encoder.checksum, "span": encoder.span}
    return provenance | {"stride": config.stride, "rate": fps}


def _reject_foreign_output(output_path: Path, manifest_path: Path) -> None:
    """Raise if `output_path` exists and was not written by an earlier extraction."""
    if output_path.exists() and not manifest_path.exists():
        with suppress(InputError), open_features(output_path) as features:
            if features.weights:
                return
        raise InputError(
            f"{output_path}: exists, and was not extracted from videos; choose another path"
        )


@contextmanager
def _lock_output(directory: Path, output_path: Path) -> Iterator[None]:
    """Exclude other runs on the same output. On exit, delete temporary files of killed runs."""
    write_text(directory / ".gitignore", "*\n")
    with FileLock(directory / ".lock"):
        try:
            yield
        finally:
            stale_files = list(directory.glob(".*.partial.*"))
            for path in output_path.resolve(), get_pca_path(output_path).resolve():
                pattern = f".{glob.escape(path.stem)}.[0-9]*.partial{glob.escape(path.suffix)}"
                stale_files += path.parent.glob(pattern)
            for path in stale_files:
                path.unlink(missing_ok=True)


def _resolve_training_videos(
    fit_on: PathLike | Collection[str], available: Collection[str]
) -> list[str]:
    names = (
        read_annotations(fit_on, prefer="train")
        if isinstance(fit_on, str | os.PathLike)
        else fit_on
    )
    if training := sorted(match_names(names, available).values()):
        return training
    location = getattr(names, "path", "the training set")
    raise InputError(f"{location}: names none of the videos; use the video files' names")


def _split_results(
    results: dict[str, CacheEntry | str],
) -> tuple[dict[str, CacheEntry], dict[str, str]]:
    """Return the cache entry of each readable video, and the error message of each damaged one."""
    entries = {name: entry for name, entry in results.items() if isinstance(entry, CacheEntry)}
    failed = {name: message for name, message in results.items() if isinstance(message, str)}
    if not entries:
        others = f" (the other {len(failed) - 1} failed too)" if len(failed) > 1 else ""
        raise InputError(next(iter(failed.values())) + others)
    return entries, failed


def _load_pca(path: Path, n_components: int | None, encoder: Encoder) -> Pca:
    pca = read_pca(path, n_components)
    if len(pca.U) != encoder.width or pca.metadata.get("weights") not in (None, encoder.checksum):
        raise InputError(
            f"{path}: was fitted with other weights or another mean; give the same ones, "
            "or extract to a new feature file and train again"
        )
    return pca


def _check_pca_reuse(
    pca: Pca, path: Path, n_components: int, held_out: set[str], training: list[str]
) -> None:
    """Raise if a fitted PCA cannot be reused. Models depend on it, so it is never replaced."""
    hint = "pass it as --pca to keep it, or delete it to refit and then train again"
    if pca.metadata.get("requested_width") != n_components:
        raise InputError(f"{path}: was not fitted for {n_components} components; {hint}")
    if leaked := held_out.intersection(pca.videos):
        raise InputError(
            f"{path}: was fitted on {min(leaked)!r}, which is no longer a training video; {hint}"
        )
    if added := set(training).difference(pca.videos):
        logger.warning(
            f"{path}: was not fitted on {len(added)} of the training videos, but is kept so that "
            "trained models still work; delete it to refit"
        )


def _fit_pca_on_cache(
    path: Path, cache: VideoFeatureCache, training: dict[str, CacheEntry], n_components: int
) -> None:
    n_rows = sum(entry.n_rows for entry in training.values())
    # n centered vectors have rank n - 1 at most, so any further component would be arbitrary.
    rank = min(n_components, n_rows - 1, cache.config.encoder.width)
    if rank < 1:
        raise InputError(
            f"{path}: cannot be fitted on {n_rows} clips; add readable training videos"
        )
    if rank < n_components:
        logger.warning(
            f"{path}: {n_rows} training clips give {rank} components, not {n_components}"
        )
    progress = tqdm(training.values(), "PCA", leave=False, disable=None)
    blocks = (block for entry in progress for block in cache.read_blocks(entry))
    metadata = {"weights": cache.config.encoder.checksum, "requested_width": n_components}
    fit_pca(path, blocks, n_rows, rank, metadata, training)


def _write_feature_file(
    output_path: Path,
    manifest_path: Path,
    cache: VideoFeatureCache,
    entries: dict[str, CacheEntry],
    pca: Pca | None,
) -> None:
    """Write the feature file, unless it is already up to date."""
    frame_rates = {entry.key.fps for entry in entries.values()}
    provenance = get_provenance(cache.config, frame_rates.pop() if len(frame_rates) == 1 else None)
    if pca:
        provenance |= {"basis": pca.basis, "published_basis": not pca.metadata}
    contents = [(name, asdict(entry)) for name, entry in entries.items()]
    fingerprint = compute_fingerprint([provenance, contents])
    with suppress(OSError, ValueError, InputError):
        if json.loads(manifest_path.read_bytes()) == [fingerprint, compute_checksum(output_path)]:
            return
    pca_arrays = {"U": pca.U, "x_mean": pca.x_mean} if pca else None
    with write_features(output_path, pca=pca_arrays, **provenance) as writer:
        for name, entry in entries.items():
            blocks = map(pca.project, cache.read_blocks(entry)) if pca else cache.read_blocks(entry)
            writer.add(name, blocks, fps=entry.key.fps, n_frames=entry.n_frames)
    write_json(manifest_path, [fingerprint, compute_checksum(output_path)])
