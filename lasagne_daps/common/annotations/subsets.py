"""Select the training or test videos from a file that contains several subsets."""

import numpy as np

from lasagne_daps.common.annotations.parsers import Table
from lasagne_daps.common.annotations.parsers.column_names import normalize_subset
from lasagne_daps.common.annotations.types import Video
from lasagne_daps.common.errors import InputError

# Maps the subsets that have annotations to the subset for each purpose. The first three entries
# are the conventions of ActivityNet, THUMOS14 and G-TAD's THUMOS14.
_CONVENTIONS = {
    ("train", "val"): {"train": "train", "test": "val"},
    ("test", "val"): {"train": "val", "test": "test"},
    ("test", "train"): {"train": "train", "test": "test"},
    ("test", "train", "val"): {"train": "train"},
}


def read_subsets(table: Table) -> list[str | None]:
    """Return each video's subset."""
    cells = table["subset"]
    names, video_index = table.videos
    subsets = cells[np.unique(video_index, return_index=True)[1]]
    for row in np.flatnonzero(cells != subsets[video_index]):
        if normalize_subset(cells[row]) != normalize_subset(subsets[video_index[row]]):
            raise table.make_row_error(
                row, f"puts {names[video_index[row]]!r} in a second subset; keep it in one"
            )
    return [subset or None for subset in subsets]


def select_subset(
    videos: list[Video], subset: str | None, prefer: str | None, path: object
) -> list[Video]:
    """Return the videos of `subset` or, if it is None, of the conventional subset for `prefer`."""
    available = {normalize_subset(video.subset): video.subset for video in videos}
    if subset is None and len(available) == 1:
        return videos
    if set(available) == {""}:
        raise InputError(
            f"{path}: has no subsets, so the subset {subset!r} cannot be selected; omit it, or "
            'name the subset column with --columns "subset=..."'
        )
    if subset is None:
        annotated = {normalize_subset(video.subset) for video in videos if len(video.ambiguous)}
        selected = _CONVENTIONS.get(tuple(sorted(annotated)), {}).get(prefer or "")
    else:
        selected = normalize_subset(subset)
    if selected not in available:
        names = ", ".join(repr(available[key] or "") for key in sorted(available)[:10])
        raise InputError(
            f"{path}: has the subsets {names}; choose one of them with --subset, "
            "or for a run with TRAIN_SUBSET= and TEST_SUBSET=, or read them all with "
            '--columns "subset="'
        )
    return [video for video in videos if normalize_subset(video.subset) == selected]
