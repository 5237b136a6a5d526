"""A run's copy of its training features, resampled to the model's time step for fast reading."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from lasagne_daps.common.annotations import Annotations
from lasagne_daps.common.errors import logger
from lasagne_daps.common.features import Features, open_features, write_features
from lasagne_daps.common.features.resampling import read_row_blocks, select_rows
from lasagne_daps.common.files import write_json
from lasagne_daps.common.runs.run import Run


class PreparedFeatures(NamedTuple):
    """The cached training features.

    Attributes
    ----------
    features : Features
        The cache file, keyed by the annotations' video names.
    annotations : Annotations
        The annotations of those videos, with resolved frame rates.
    digest : str
        A SHA-256 digest of the feature values.
    """

    features: Features
    annotations: Annotations
    digest: str


def cache_training_features(run: Run, spacing: int) -> PreparedFeatures:
    """Copy one feature vector per `spacing` frames of each training video to `prepared.hdf5`.

    Features whose stride exceeds `spacing` are copied whole.
    """
    with run.lock() as inputs:
        source, aligned = inputs.features, inputs.training
        feature_keys = {video.name: key for key, video in aligned.videos.items()}
        path, summary_path = run.directory / "prepared.hdf5", run.directory / "prepared.json"
        spacing = max(spacing, source.stride)

        def write_cache() -> None:
            logger.info("Preparing the features of %d videos", len(feature_keys))
            digest = _copy_features(source, feature_keys, spacing, path)
            write_json(summary_path, {"version": 1, "digest": digest})

        dependencies = [run.get_checksum(source.path), source.stride, spacing, feature_keys]
        if source.frame_scales:  # The vectors of a converted view also depend on the conversion.
            keys = sorted(aligned.videos)
            dependencies.append([(source.get_frame_scale(k), source.n_rows(k)) for k in keys])
        run.run_stage(
            [path.name, summary_path.name],
            dependencies,
            write_cache,
            shareable=True,
            code_independent=True,
        )
        videos = (aligned.videos[feature_keys[name]] for name in sorted(feature_keys))
        annotations = Annotations(aligned.annotations.path, videos)
        digest = json.loads(summary_path.read_bytes())["digest"]
        features = open_features(path)
        features.time_base = source.time_base
        return PreparedFeatures(features, annotations, digest)


def _copy_features(source: Features, feature_keys: dict[str, str], spacing: int, path: Path) -> str:
    digest = hashlib.sha256(repr((spacing, source.basis)).encode())

    def read_and_hash(key: str) -> Iterator[np.ndarray]:
        digest.update(repr((len(select_rows(source, key, spacing)), source.n_frames(key))).encode())
        for block in read_row_blocks(source, key, spacing):
            digest.update(block.data)
            yield block

    with write_features(path, stride=spacing, **asdict(source.provenance)) as writer:
        for name, key in tqdm(sorted(feature_keys.items()), "Features", leave=False, disable=None):
            writer.add(name, read_and_hash(key), fps=source.fps(key), n_frames=source.n_frames(key))
    return digest.hexdigest()
