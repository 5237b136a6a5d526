"""The registry of visual encoders, and feature extraction from videos with any of them."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from lasagne_daps.common.annotations import Annotations
from lasagne_daps.common.errors import InputError, require_positive, require_type
from lasagne_daps.common.features import Features, Provenance, make_array_features, open_features
from lasagne_daps.common.files import PathLike
from lasagne_daps.common.runs.checkpoints import read_arrays
from lasagne_daps.common.runtime.device import select_device
from lasagne_daps.common.video.decoding import read_fps
from lasagne_daps.common.video.encoding import Encoder, EncodingConfig
from lasagne_daps.common.video.extraction import ExtractionResult, run_extraction
from lasagne_daps.common.video.listing import find_videos
from lasagne_daps.common.video.pca import Pca, apply_pca, read_pca

# To add an encoder, implement `video.encoding.Encoder` and list the class here.
ENCODERS = {
    "C3D": "lasagne_daps.common.c3d.encoder:C3D",
    "DINOv2": "lasagne_daps.common.dinov2.encoder:DINOv2",
    "DINOv2-154": "lasagne_daps.common.dinov2.encoder:FastDINOv2",
}


def open_encoder(
    name: str | None, weights: PathLike | None, mean: PathLike | None, default: str = "DINOv2"
) -> Encoder:
    """Return the encoder `name`, after validating its files.

    Without a `name` it is `default`, or C3D if `weights` is a file that is not `.safetensors`.
    """
    require_type("weights", weights, str | os.PathLike | None, "a path")
    is_c3d = weights and not Path(weights).is_dir() and Path(weights).suffix != ".safetensors"
    name = name or ("C3D" if is_c3d else default)
    class_paths = {key.lower(): class_path for key, class_path in ENCODERS.items()}
    if name.lower() not in class_paths:
        raise InputError(f"{name!r} is not an encoder; give one of {', '.join(ENCODERS)}")
    return resolve_name(class_paths[name.lower()])(weights, mean)


def open_new_model_encoder(weights: PathLike | None, mean: PathLike | None) -> Encoder:
    """Return the encoder for a new model that is trained from videos: DINOv2-154, or C3D."""
    return open_encoder(None, weights, mean, "DINOv2-154")


def open_model_encoder(
    model: PathLike, metadata: Mapping[str, Any], weights: PathLike | None, mean: PathLike | None
) -> Encoder:
    """Return the encoder that the `metadata` of the checkpoint `model` records."""
    name = Provenance.from_metadata(metadata).encoder
    if not (name or weights):
        raise InputError(
            f"{model}: records no encoder; if it was trained on C3D's features give their "
            "--weights (WEIGHTS=), and otherwise train one on videos with `make detector`"
        )
    # The same DINOv2 weights serve each image size.
    dinov2_name = name if name and name != "C3D" else "DINOv2"
    encoder = open_encoder(None if weights else name, weights, mean, dinov2_name)
    if name not in (None, encoder.name):
        raise InputError(
            f"{model}: was trained on {name}, and {weights} holds weights of "
            f"{encoder.name}; give {name}'s --weights, or none for DINOv2-small"
        )
    return encoder


def extract_features(
    videos: PathLike,
    out: PathLike,
    *,
    encoder: str | None = None,
    weights: PathLike | None = None,
    mean: PathLike | None = None,
    stride: int = 16,
    pca: PathLike | None = None,
    fit_on: PathLike | Collection[str] | None = None,
    width: int | None = None,
    device: str | None = None,
    scheduler: str | None = None,
) -> ExtractionResult:
    """Encode videos, and write their features to an HDF5 file.

    Each video's features go into the feature cache, so a later call encodes only the videos that
    are new or have changed. Damaged videos are skipped and reported.

    Parameters
    ----------
    videos : path
        A video file, or a directory of them.
    out : path
        The HDF5 file to write. It holds a (steps, feature_dim) array for each video.
    encoder : {"DINOv2", "DINOv2-154", "C3D"}, optional
        By default DINOv2, or C3D if `weights` is a file that is not `.safetensors`.
    weights : path, optional
        The encoder's weights. C3D needs them. DINOv2-small's are downloaded once.
    mean : path, optional
        C3D's mean volume, `snipplet_mean.npy`. By default, its average for each channel.
    stride : int, default 16
        The number of frames between consecutive feature vectors.
    pca : path, optional
        A PCA file to apply. Without it or `fit_on`, the features are the encoder's output.
    fit_on : path or collection of str, optional
        Training annotations, or the names of training videos, on which to fit a PCA. It is saved
        at `get_pca_path(out)`, and later calls reuse it even if videos have been added.
    width : int, optional
        The number of components to fit, or to take from a DAPs or ActivityNet PCA file: 500 by
        default.
    device : {"cpu", "cuda"}, optional
        By default, the device that is already selected.
    scheduler : str, optional
        The address of a Dask scheduler whose workers see the same files.

    Returns
    -------
    ExtractionResult
        The names of the encoded `videos`, the error for each video that `failed`, and the path of
        the `pca` that was applied.

    Raises
    ------
    InputError
        If an argument is invalid, or every video is damaged.

    Examples
    --------
    >>> result = extract_features("clips", "features.hdf5", stride=8)  # doctest: +SKIP
    >>> result.videos, result.failed  # doctest: +SKIP
    (['a', 'b'], {})
    """
    require_positive("--stride", stride, integer=True)
    files = find_videos(videos)
    encoding = EncodingConfig(open_encoder(encoder, weights, mean), stride, select_device(device))
    return run_extraction(
        files, out, encoding, pca=pca, fit_on=fit_on, n_components=width, scheduler=scheduler
    )


def video_features(
    video: PathLike,
    *,
    encoder: str | None = None,
    weights: PathLike | None = None,
    mean: PathLike | None = None,
    stride: int = 16,
    pca: PathLike | None = None,
    fit_on: PathLike | Collection[str] | None = None,
    width: int | None = None,
    device: str | None = None,
    scheduler: str | None = None,
) -> AbstractContextManager[Features]:
    """Encode one video into a temporary file, and open its features.

    Parameters
    ----------
    video : path
        A video file.
    encoder : {"DINOv2", "DINOv2-154", "C3D"}, optional
        By default DINOv2, or C3D if `weights` is a file that is not `.safetensors`.
    weights : path, optional
        The encoder's weights. C3D needs them. DINOv2-small's are downloaded once.
    mean : path, optional
        C3D's mean volume, `snipplet_mean.npy`. By default, its average for each channel.
    stride : int, default 16
        The number of frames between consecutive feature vectors.
    pca : path, optional
        A PCA file to apply. Without it or `fit_on`, the features are the encoder's output.
    fit_on : path or collection of str, optional
        Training annotations, or the names of training videos, on which to fit a PCA.
    width : int, optional
        The number of components to fit, or to take from a DAPs or ActivityNet PCA file: 500 by
        default.
    device : {"cpu", "cuda"}, optional
        By default, the device that is already selected.
    scheduler : str, optional
        The address of a Dask scheduler whose workers see the same files.

    Returns
    -------
    context manager of Features
        It holds one (steps, feature_dim) array, named after the file without its suffix.

    Examples
    --------
    >>> with video_features("new.mp4") as features:  # doctest: +SKIP
    ...     features.read("new").shape[1]
    768
    """
    write_features = partial(
        extract_features,
        video,
        encoder=encoder,
        weights=weights,
        mean=mean,
        stride=stride,
        pca=pca,
        fit_on=fit_on,
        width=width,
        device=device,
        scheduler=scheduler,
    )
    return _open_temporary_features(video, write_features)


@contextmanager
def open_model_features(
    video: PathLike,
    model: PathLike,
    metadata: Mapping[str, Any],
    *,
    stride: int,
    weights: PathLike | None = None,
    mean: PathLike | None = None,
    pca: PathLike | None = None,
    device: str | None = None,
    scheduler: str | None = None,
    failed: dict[str, str] | None = None,
) -> Iterator[Features]:
    """Yield a video's features, made with the encoder, frame rate and PCA that `model` records.

    `metadata` is the checkpoint's. C3D needs `weights`. `pca` is needed if the model was trained
    with a PCA that its checkpoint does not contain. If `failed` is given, `video` may be a
    directory, and the error message of each damaged video is added to `failed`.
    """
    files, provenance = find_videos(video), Provenance.from_metadata(metadata)
    encoder = open_model_encoder(model, metadata, weights, mean)
    pca_arrays: dict[str, Any] = {
        name.removeprefix("pca/"): array for name, array in read_arrays(model, ("pca/",)).items()
    }
    basis = read_pca(pca, metadata["width"]) if pca else Pca(**pca_arrays) if pca_arrays else None
    if provenance.basis and not basis:
        raise InputError(f"{model}: does not contain its PCA; give that file as --pca (PCA=)")

    def project_features(features: Features) -> Features:
        return apply_pca(features, basis, pca or model) if basis else features

    # Validate empty features first, so that a mismatch is reported before the video is encoded.
    empty = make_array_features({"": np.zeros((0, encoder.width), np.float32)}, stride)
    empty.path, empty.provenance = Path(video), Provenance(encoder.name, encoder.checksum)
    project_features(empty).validate_for_model(metadata)
    encoding = EncodingConfig(encoder, stride, select_device(device), provenance.rate)

    def write_features(out: Path) -> None:
        result = run_extraction(files, out, encoding, scheduler=scheduler)
        if failed is not None:
            failed.update(result.failed)

    with _open_temporary_features(video, write_features, failed is not None) as features:
        yield project_features(features)


def convert_to_seconds(annotations: Annotations, video: PathLike) -> Annotations:
    """Convert frames of `video` to seconds, which stay valid if the video is resampled."""
    fps = read_fps(video)
    no_frames: dict[str, Any] = {"fps": None, "n_frames": None}
    videos = (
        replace(v, bounds={"seconds": v.seconds(fps)} if v.timed else {}, **no_frames)
        for v in annotations.values()
    )
    return Annotations(annotations.path, videos)


@contextmanager
def _open_temporary_features(
    video: PathLike, write_features: Callable[[Path], object], allow_directory: bool = False
) -> Iterator[Features]:
    if Path(video).is_dir() and not allow_directory:
        raise InputError(
            f"{video}: is a directory; give one video, or extract the directory's features"
        )
    with TemporaryDirectory() as directory:
        write_features(out := Path(directory, "features.hdf5"))
        with open_features(out) as features:
            features.path = Path(video)  # Error messages should name the video.
            yield features
