"""Finding and reading DINOv2's weights, in the layout of `transformers`."""

import errno
import math
from pathlib import Path

import numpy as np

from lasagne_daps.common.errors import InputError, logger, translate_errors
from lasagne_daps.common.files import PathLike
from lasagne_daps.common.video.array_validation import as_finite_float32

REPOSITORY, REVISION = "facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"
WEIGHTS_FILE = "model.safetensors"
URL = f"https://huggingface.co/{REPOSITORY}/resolve/{REVISION}/{WEIGHTS_FILE}"
# The side of a default image and of a patch in pixels, and the size of an attention head.
IMAGE_SIZE, PATCH_SIZE, HEAD_DIM = 224, 14, 64
# These come from the cache directory, not from the network.
_FILE_SYSTEM_ERRORS = (errno.EROFS, errno.EACCES, errno.ENOTDIR, errno.ENOSPC, errno.EDQUOT)

Weights = dict[str, dict[str, np.ndarray]]


def find_weights(path: PathLike | None = None) -> Path:
    """Return the weights file at, or in the directory, `path`.

    Without a `path`, return DINOv2-small's in the Hugging Face cache, and download it if needed.
    """
    if path is not None:
        return Path(path, WEIGHTS_FILE).absolute() if Path(path).is_dir() else Path(path).absolute()
    from huggingface_hub import constants, hf_hub_download, logging, try_to_load_from_cache

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # Offline, it would log each of its retries.
    try:
        cached_path = try_to_load_from_cache(REPOSITORY, WEIGHTS_FILE, revision=REVISION)
        if isinstance(cached_path, str):
            return Path(cached_path)
        downloaded_path = hf_hub_download(REPOSITORY, WEIGHTS_FILE, revision=REVISION)
    except Exception as error:  # Each HTTP library has its own exception types.
        raise _explain_download_error(error, constants.HF_HUB_CACHE) from error
    finally:
        logging.set_verbosity(verbosity)
    logger.info("Downloaded %s (88 MB, Apache-2.0), which is kept for later runs", REPOSITORY)
    return Path(downloaded_path)


def _explain_download_error(error: Exception, cache_directory: str) -> InputError:
    hint = f"fetch {URL} and give its directory as --weights (WEIGHTS=)"
    if isinstance(error, OSError) and error.errno in _FILE_SYSTEM_ERRORS:
        return InputError(
            f"{error.filename or cache_directory}: cannot be written ({error.strerror}), so "
            f"{REPOSITORY} cannot be cached; set HF_HUB_CACHE to a writable directory, or {hint}"
        )
    return InputError(
        f"{REPOSITORY}: is not cached and cannot be downloaded ({type(error).__name__}); {hint}"
    )


def read_weights(path: PathLike | None = None, image_size: int = IMAGE_SIZE) -> Weights:
    """Read DINOv2's weights, of any hidden size and depth.

    Parameters
    ----------
    path : path, optional
        A `model.safetensors` file in the layout of `transformers`, or its directory. By default,
        DINOv2-small, which is downloaded once.
    image_size : int, default 224
        The side of the input images in pixels, a multiple of 14.

    Returns
    -------
    dict of str to dict of str to array
        The parameters of the layers "embedding", "block0", "block1", ... and "norm". Matrices are
        (in, out), and the position embeddings are resampled for `image_size`.
    """
    from safetensors import safe_open

    file = find_weights(path)
    hint = f"give the {WEIGHTS_FILE} of {REPOSITORY}"
    with (
        translate_errors(file, hint, "cannot be read as DINOv2"),
        safe_open(file, "numpy") as stored,
    ):
        names = set(stored.keys())

        def read_array(name: str, *shape: int) -> np.ndarray:
            array = stored.get_tensor(name)
            if shape and array.shape != shape:
                raise ValueError(f"{name} has shape {array.shape}, expected {shape}")
            return as_finite_float32(array.T if array.ndim == 2 else array, name)

        if "embeddings.register_tokens" in names:
            raise ValueError("models with register tokens are not supported")
        d = len(read_array("layernorm.bias"))
        if d % HEAD_DIM:
            raise ValueError(f"the hidden size, {d}, is not a multiple of {HEAD_DIM}")
        patches = "embeddings.patch_embeddings.projection"
        filters = read_array(f"{patches}.weight", d, 3, PATCH_SIZE, PATCH_SIZE)
        weights = {
            "embedding": {
                "W": filters.reshape(d, -1).T.copy(),
                "b": read_array(f"{patches}.bias", d),
                "cls": read_array("embeddings.cls_token", 1, 1, d)[0, 0],
                "positions": _resize_positions(
                    read_array("embeddings.position_embeddings")[0], image_size // PATCH_SIZE
                ),
            }
        }
        for i in range(max(1, sum(name.endswith(".norm1.bias") for name in names))):
            prefix = f"encoder.layer.{i}."
            qkv = [f"{prefix}attention.attention.{part}" for part in ("query", "key", "value")]
            weights[f"block{i}"] = {
                "gain1": read_array(prefix + "norm1.weight", d),
                "shift1": read_array(prefix + "norm1.bias", d),
                "W_qkv": np.hstack([read_array(f"{part}.weight", d, d) for part in qkv]),
                "b_qkv": np.hstack([read_array(f"{part}.bias", d) for part in qkv]),
                "W_o": read_array(prefix + "attention.output.dense.weight", d, d),
                "b_o": read_array(prefix + "attention.output.dense.bias", d),
                "scale1": read_array(prefix + "layer_scale1.lambda1", d),
                "gain2": read_array(prefix + "norm2.weight", d),
                "shift2": read_array(prefix + "norm2.bias", d),
                "W_up": read_array(prefix + "mlp.fc1.weight", 4 * d, d),
                "b_up": read_array(prefix + "mlp.fc1.bias", 4 * d),
                "W_down": read_array(prefix + "mlp.fc2.weight", d, 4 * d),
                "b_down": read_array(prefix + "mlp.fc2.bias", d),
                "scale2": read_array(prefix + "layer_scale2.lambda1", d),
            }
        weights["norm"] = {
            "gain": read_array("layernorm.weight", d),
            "shift": read_array("layernorm.bias", d),
        }
    return weights


def get_grid_size(weights: Weights) -> int:
    """Return the number of patches along each side of the images that `weights` are for."""
    return math.isqrt(len(weights["embedding"]["positions"]) - 1)


def _resize_positions(positions: np.ndarray, grid_size: int) -> np.ndarray:
    """Resample the position embeddings to `grid_size` squared, like PyTorch's bicubic mode."""
    side = round((len(positions) - 1) ** 0.5)
    grid = positions[1:].reshape(side, side, -1).astype(np.float64)
    centers = (np.arange(grid_size) + 0.5) * side / grid_size - 0.5
    taps = np.floor(centers)[:, None] + np.arange(-1, 3)
    x, a = abs(taps - centers[:, None]), -0.75
    kernel = np.where(x <= 1, ((a + 2) * x - a - 3) * x * x + 1, (((x - 5) * x + 8) * x - 4) * a)
    for _ in range(2):
        neighbors = grid[taps.clip(0, side - 1).astype(int)]
        grid = (neighbors * kernel[:, :, None, None]).sum(1).swapaxes(0, 1)
    return np.concatenate([positions[:1], grid.reshape(grid_size**2, -1)], dtype=np.float32)
