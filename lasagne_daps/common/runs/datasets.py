"""Data sets: the paths of features and annotations, and how to read them."""

import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lasagne_daps.common.errors import InputError, require_positive, require_type
from lasagne_daps.common.files import PathLike, compute_fingerprint

if TYPE_CHECKING:
    from lasagne_daps.common.annotations import Annotations
    from lasagne_daps.common.features import Features

SYNTHETIC = "synthetic"


@dataclass(frozen=True)
class Dataset:
    """A named data set, your own files, or a named data set with some files replaced.

    With no arguments, it is the model's synthetic data set.

    Parameters
    ----------
    name : str, optional
        "synthetic", "thumos14", "activitynet" or "activitynet-captions".
    features : path, optional
        An HDF5 file, or a directory of `.npy` files.
    stride : int, optional
        Frames between consecutive feature vectors, if the features do not record it.
    train : path or tuple of paths, optional
        The training annotations. Several files are combined.
    test : path or tuple of paths, optional
        The test annotations. Captions can be scored against several files.
    fps : float, optional
        The frame rate, if no file states it.
    unit : {"seconds", "frames", "milliseconds", "fractions"}, optional
        The annotations' unit of time, if they do not state it.
    train_subset, test_subset : str, optional
        The subset to read from an annotation file that contains several.
    columns : str, optional
        The column names to read, such as ``"video=clip start=from end=to"``.
    label_map : str or path, optional
        New names for labels: ``"7=Diving 9=Golf swing"``, or a file of such pairs.
    point_length : float, optional
        The length in seconds to give each point event. Without it, point events are left out.
    time_axis : {"stride", "duration"}, optional
        What sets the times of the feature vectors, if the stride and frame rate disagree with the
        durations.
    same_encoder : bool, optional
        Confirm that the features come from the model's encoder, although their statistics differ.

    Examples
    --------
    >>> data = Dataset(features="c3d.hdf5", stride=16, train="train.csv", test="test.csv")
    >>> data.tests
    ('test.csv',)
    """

    name: str = ""
    features: PathLike | None = None
    stride: int | None = None
    train: PathLike | tuple[PathLike, ...] | None = None
    test: PathLike | tuple[PathLike, ...] = ()
    fps: float | None = None
    unit: str | None = None
    train_subset: str | None = None
    test_subset: str | None = None
    columns: str | None = None
    label_map: PathLike | None = None
    point_length: float | None = None
    time_axis: str | None = None
    same_encoder: bool | None = None

    def __post_init__(self) -> None:
        if isinstance(self.train, tuple | list):  # Run records store a single file as a path.
            train = tuple(self.train) if len(self.train) > 1 else next(iter(self.train), None)
            object.__setattr__(self, "train", train)
        for path in (self.features, *self.trains, *self.tests, self.label_map):
            require_type("a data set's file", path, str | os.PathLike | None, "its path")
        require_positive("the frame rate (--fps)", self.fps)

    @property
    def trains(self) -> tuple[PathLike, ...]:
        """The training annotation files."""
        return self.train if isinstance(self.train, tuple) else tuple(filter(None, [self.train]))

    @property
    def paths(self) -> tuple[PathLike, ...]:
        """Every file and directory of the data set."""
        return tuple(filter(None, [self.features, *self.trains, *self.tests, self.label_map_file]))

    @property
    def label_map_file(self) -> PathLike | None:
        """`label_map`, if it names a file."""
        return self.label_map if self.label_map and os.access(self.label_map, os.F_OK) else None

    @property
    def tests(self) -> tuple[PathLike, ...]:
        """The test annotation files."""
        paths = self.test if isinstance(self.test, tuple | list) else [self.test]
        return tuple(path for path in paths if path is not None)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that are set, as JSON values with absolute paths."""
        values = asdict(self.map_paths(lambda path: str(Path(path).resolve())))
        values = {k: list(v) if isinstance(v, tuple) else v for k, v in values.items()}
        return {name: value for name, value in values.items() if value not in (None, "", [])}

    def map_paths(self, transform: Callable[[PathLike], PathLike]) -> "Dataset":
        """Return a copy with `transform` applied to the path of each file."""
        return replace(
            self,
            features=self.features and transform(self.features),
            train=tuple(map(transform, self.trains)),
            test=tuple(map(transform, self.tests)),
            label_map=transform(path) if (path := self.label_map_file) else self.label_map,
        )

    def merge_into(self, base: "Dataset") -> "Dataset":
        """Return `base`, overridden by the fields that are set here.

        The stride of `base` is dropped if its features are replaced.
        """
        same_features = self.to_dict().get("features") in (None, base.to_dict().get("features"))
        changes = {name: getattr(self, name) for name in self.to_dict()}
        return replace(base if same_features else replace(base, stride=None), **changes)

    def get_training_fields(self) -> dict[str, Any]:
        """Return the fields that training depends on."""
        return {k: v for k, v in self.to_dict().items() if not k.startswith(("test", "name"))}

    def get_label(self) -> str:
        """Return a prefix for run directory names, unique to the training files."""
        if self.name == SYNTHETIC:
            return self.name
        path = Path(self.features or "data").resolve()
        name = self.name or (path.parent.name if path.stem == "features" else path.stem)
        return f"{name[:40]}-{compute_fingerprint(self.get_training_fields())[:6]}"

    def open_features(self) -> "Features":
        """Open the features."""
        from lasagne_daps.common.features import open_features

        if not self.features:
            raise InputError("no features were given; set FEATURES= (--features)")
        self._require_file(self.features)
        return open_features(self.features, self.stride)

    def read_splits(self, train: bool) -> tuple["Annotations | None", list["Annotations"]]:
        """Read the test annotations and, if `train`, the training ones. Rejects unused options."""
        from lasagne_daps.common.annotations import reject_unused_options

        if self.test_subset and not self.tests:
            raise InputError(
                "TEST_SUBSET= (--test-subset) has no effect without a test file; give TEST= too"
            )
        training = self.read_train() if train else None
        tests = self.read_tests() if self.tests or not train else []
        # An option may apply to the training file, so check only if that was read.
        if train or not self.train:
            reject_unused_options(*filter(None, [training, *tests]))
        return training, tests

    def read_train(self) -> "Annotations":
        """Read the training annotations, and combine them if there are several files."""
        from lasagne_daps.common.annotations import merge_annotations

        if not self.train:
            raise InputError("no training annotations were given; set TRAIN= (--train)")
        return merge_annotations(
            [self._read_annotations(path, "train", self.train_subset) for path in self.trains]
        )

    def read_tests(self) -> list["Annotations"]:
        """Read each file of test annotations."""
        if not self.tests:
            raise InputError("no test annotations were given; set TEST= (--test)")
        return [self._read_annotations(path, "test", self.test_subset) for path in self.tests]

    def _read_annotations(self, path: PathLike, split: str, subset: str | None) -> "Annotations":
        from lasagne_daps.common.annotations import read_annotations

        self._require_file(path)
        names = "fps", "unit", "columns", "label_map", "point_length"
        options = {name: getattr(self, name) for name in names}
        return read_annotations(path, subset=subset, prefer=split, shared=True, **options)

    def _require_file(self, path: PathLike) -> None:
        if self.name in NAMED_DATASETS and not Path(path).exists():
            raise InputError(f"{path}: no such file; data/{self.name}.md says what to put there")


def _define_dataset(name: str, features: str, stride: int, train: str, *tests: str) -> Dataset:
    directory = Path("data", name)
    test = tuple(directory / file for file in tests)
    return Dataset(name, directory / features, stride, directory / train, test)


_ANET_C3D, _ANET = "sub_activitynet_v1-3.c3d.hdf5", "activity_net.v1-3.min.json"
NAMED_DATASETS = {
    dataset.name: dataset
    for dataset in (
        _define_dataset(
            "thumos14", "features.hdf5", 1, "val_segments_list.txt", "test_segments_list.txt"
        ),
        _define_dataset("activitynet", _ANET_C3D, 8, _ANET, _ANET),
        _define_dataset(
            "activitynet-captions", _ANET_C3D, 8, "train.json", "val_1.json", "val_2.json"
        ),
    )
}
