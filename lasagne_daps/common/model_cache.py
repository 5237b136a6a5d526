"""A per-process cache of loaded models, so that a client or Dask worker compiles each once."""

import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from lasagne_daps.common.errors import InputError, require_type
from lasagne_daps.common.files import PathLike, compute_checksum
from lasagne_daps.common.runtime.device import select_device

Self = TypeVar("Self", bound="CachedModel")


class CachedModel:
    """The base class of models that are loaded from a file.

    A subclass reads its file in `__init__(path, recipe, overrides)`, and compiles on first use.
    An instance is pickled as the arguments that loaded it, so its methods can be cluster jobs.
    """

    _load_arguments: tuple

    @classmethod
    def open(
        cls: type[Self],
        path: PathLike,
        recipe: str | None = None,
        overrides: str | Mapping[str, Any] = "",
        device: str | None = None,
    ) -> Self:
        """Load a model, or return the cached one if the file and arguments are unchanged.

        Parameters
        ----------
        path : path
            The model file.
        recipe : str, optional
            The recipe whose inference settings replace those in the file.
        overrides : str or mapping, optional
            Settings to change, such as "nms=0.5" or {"nms": 0.5}.
        device : {"cpu", "cuda"}, optional
            By default, the device that is already selected.

        Returns
        -------
        CachedModel
            An instance of the subclass.
        """
        require_type("model", path, str | os.PathLike, "the path of a model file")
        require_type("recipe", recipe, str | None, "a recipe's name")
        require_type("device", device, str | None, "cpu or cuda")
        require_type(
            "overrides", overrides, str | Mapping, 'text such as "nms=0.5", or a dictionary'
        )
        if not Path(path).is_file():
            raise InputError(f"{path}: no such file; check the path")
        if not isinstance(overrides, str):
            overrides = _HashableDict(overrides)
        device = select_device(device)
        model_class: Any = cls
        checksum = compute_checksum(path)
        return _load_cached(model_class, Path(path).absolute(), checksum, recipe, overrides, device)

    def __reduce__(self) -> tuple:
        return _load_cached, self._load_arguments


class _HashableDict(dict):
    def __hash__(self) -> int:  # type: ignore[override]
        return hash(repr(self))


@lru_cache(maxsize=2)
def _load_cached(
    model_class: Any, path: Path, checksum: str, recipe: str | None, overrides: Any, device: str
) -> Any:
    select_device(device)
    model = model_class(path, recipe, overrides)
    if compute_checksum(path) != checksum:
        raise InputError(f"{path}: has changed since it was loaded; load it again")
    model._load_arguments = model_class, path, checksum, recipe, overrides, device
    return model
