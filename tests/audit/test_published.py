"""Only data like the paper's are compared with its published scores."""

import numpy as np
import pytest

import lasagne_daps as daps
from lasagne_daps.audit import published


def open_thumos_like_run(directory, scale):
    """Write a data set with the number and the names of THUMOS14's test videos."""
    names = [f"video_test_{i:07}" for i in range(213)] + [f"video_validation_{i}" for i in range(9)]
    rng = np.random.default_rng(0)
    with daps.write_features(directory / "features.hdf5", stride=16) as writer:
        for name in names:
            writer.add(name, [scale * rng.standard_normal((22, 500))], fps=30)
    for split, split_names in {"test": names[:213], "train": names[213:]}.items():
        lines = [f"{name},{16 * i},{16 * i + 200}" for i, name in enumerate(split_names[:9])]
        lines += [f"{name},40,300" for name in split_names]
        (directory / f"{split}.csv").write_text("\n".join(["video-name,f-init,f-end", *lines]))
    files = directory / "train.csv", directory / "test.csv"
    return daps.open_run(daps.Dataset("", directory / "features.hdf5", 16, *files), overrides="K=2")


C3D_SCALE = 10 / np.arange(1, 501) ** 0.5


@pytest.mark.parametrize(
    ("scale", "reason"),
    [
        (C3D_SCALE, ""),
        (C3D_SCALE * (np.arange(500) < 128), "nearly constant|does not decay"),
        (C3D_SCALE / 12, "norm"),
        (np.ones(500), "does not decay"),
    ],
)
def test_only_features_like_the_papers_are_compared(tmp_path, monkeypatch, scale, reason):
    monkeypatch.chdir(tmp_path)
    run = open_thumos_like_run(tmp_path, scale)
    inputs = run.validate_inputs(run, True)
    with inputs.features:
        tested, declared = (published.describe_dataset(run, inputs, flag) for flag in (False, True))
    assert bool(tested["stand_in"]) == bool(reason)
    assert any(word in tested["stand_in"] for word in reason.split("|"))
    assert (declared["stand_in"], declared["vouched_for"]) == ("", True)
