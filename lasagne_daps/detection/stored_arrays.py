"""Reading a classifier's arrays from a checkpoint's weights."""

from collections.abc import Mapping

import numpy as np

from lasagne_daps.common.errors import InputError
from lasagne_daps.common.files import PathLike


def get_validated_arrays(
    weights: Mapping[str, np.ndarray], prefix: str, shapes: Mapping[str, tuple], source: PathLike
) -> dict[str, np.ndarray]:
    """Return `weights["<prefix>.<name>"]` for each name in `shapes`, checking shape and values."""
    arrays = {name: weights.get(f"{prefix}.{name}", np.array(np.nan)) for name in shapes}
    for name, array in arrays.items():
        if array.shape != shapes[name] or not np.isfinite(array).all():
            raise InputError(
                f"{source}: {prefix}.{name} is damaged (expected finite values of shape "
                f"{shapes[name]}); restore the file"
            )
    return arrays
