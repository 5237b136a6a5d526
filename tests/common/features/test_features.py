"""Reading and writing feature files in each layout."""

import pickle
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lasagne_daps.common.errors import InputError
from lasagne_daps.common.features import hdf5, open_features, reader, write_features

ROWS = np.arange(600.0).reshape(100, 6)
LAYOUTS = ["groups", "flat", "gzip", "npy", "fortran"]


def write_layout(directory, videos, layout="groups"):
    if layout in ("npy", "fortran"):
        for name, rows in videos.items():
            np.save(directory / f"{name}.npy", rows if layout == "npy" else np.asfortranarray(rows))
        return directory
    with h5py.File(directory / "f.hdf5", "w") as file:
        for name, rows in videos.items():
            key = name if layout == "flat" else f"{name}/c3d_features"
            file.create_dataset(key, data=rows, compression="gzip" if layout == "gzip" else None)
    return directory / "f.hdf5"


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f4"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_rows(tmp_path, layout, dtype):
    path = write_layout(tmp_path, {"b.1": ROWS.astype(dtype), "a": np.zeros((0, 6), dtype)}, layout)
    with open_features(path, 8) as features:
        assert (features.names, features.width, features.basis) == (["a", "b.1"], 6, None)
        assert features.read("b.1").dtype == np.float32
        assert np.array_equal(features.read("b.1"), ROWS)
        assert np.array_equal(features.read("b.1", np.array([3, 3, 99])), ROWS[[3, 3, 99]])
        assert (features.read("a").shape, features.n_frames("a")) == ((0, 6), 0)
        assert np.array_equal(pickle.loads(pickle.dumps(features)).read("b.1"), ROWS)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_arbitrary_rows_with_a_small_read_limit(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(reader, "_MAX_VALUES_PER_READ", 60)
    monkeypatch.setattr(hdf5, "_MAX_CACHED_VIDEO_BYTES", 0)
    features = open_features(write_layout(tmp_path, {"a": ROWS}, layout), 1)

    @given(st.lists(st.integers(0, 99)).map(sorted))
    def check_rows(rows):
        assert np.array_equal(features.read("a", np.array(rows)), ROWS[rows])

    check_rows()


@pytest.mark.parametrize("rows", [[-1], [100], [5, 4]])
def test_rows_must_be_sorted_and_exist(tmp_path, rows):
    with pytest.raises(IndexError):
        open_features(write_layout(tmp_path, {"a": ROWS}), 1).read("a", np.array(rows))


@pytest.mark.parametrize(("stride", "frames"), [(1, 116), (8, 809), (16, 1600), (30, 3000)])
def test_length_in_frames(tmp_path, stride, frames):
    assert open_features(write_layout(tmp_path, {"a": ROWS}), stride).n_frames("a") == frames


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, 1e300])
def test_only_requested_rows_must_be_finite(tmp_path, invalid_value):
    rows = ROWS.copy()
    rows[9, 2] = invalid_value
    features = open_features(write_layout(tmp_path, {"a": rows}), 1)
    assert np.array_equal(features.read("a", np.arange(0, 100, 8)), ROWS[::8])
    with pytest.raises(InputError, match="video 'a', row 9: contains NaN"):
        features.read("a", np.array([0, 9, 10]))


def test_the_authors_sample_reads_as_h5py_does(shared):
    path, name = shared / "daps-release/c3d_after_pca.hdf5", "video_test_0000541"
    with open_features(path, 1) as features, h5py.File(path) as file:
        rows = np.arange(0, features.n_rows(name), 8)
        assert np.array_equal(features.read(name, rows), file[name]["c3d_features"][:][rows])


def test_write_read_round_trip(tmp_path):
    names = ["a/b", ".", "..", "a%2Fb", "é 空", "nul\0", "bad\udcff"]
    path = tmp_path / "f.hdf5"
    with write_features(path, stride=8, basis="pca", weights="w", synthetic=True) as writer:
        writer.add("empty", [])
        for index, name in enumerate(names):
            writer.add(name, iter([ROWS[:7] + index, ROWS[7:] + index]), fps=25, n_frames=820)
    with open_features(path) as features:
        assert features.names == sorted([*names, "empty"])
        assert (features.stride, features.basis, features.weights, features.synthetic) == (
            8,
            "pca",
            "w",
            True,
        )
        assert (features.n_rows("empty"), features.fps("empty")) == (0, None)
        for index, name in enumerate(names):
            assert np.array_equal(features.read(name), ROWS + index)
            assert (features.fps(name), features.n_frames(name)) == (25, 820)
        features.validate_for_model(
            {"width": 6, "statistics": features.compute_metadata()["statistics"]}
        )
        features.validate_for_model({"width": 6, "basis": "pca"})
        with pytest.raises(InputError, match="dimension 6, but the model expects 500"):
            features.validate_for_model({"width": 500, "basis": "pca"})
        with pytest.raises(InputError, match="basis pca"):
            features.validate_for_model({"width": 6, "basis": "other"})
    with pytest.raises(InputError, match=r"stride of 8, not 16.*--feature-stride"):
        open_features(path, 16)


def test_failed_video_does_not_affect_the_others(tmp_path):
    def generate_and_fail():
        yield ROWS
        raise InputError("damaged")

    with write_features(tmp_path / "f.hdf5", stride=8) as writer:
        with pytest.raises(InputError, match="damaged"):
            writer.add("bad", generate_and_fail())
        writer.add("good", [ROWS])
    assert open_features(tmp_path / "f.hdf5").names == ["good"]


def test_a_full_disk_keeps_the_earlier_file(tmp_path):
    path = write_layout(tmp_path, {"a": ROWS})
    program = """
import resource, sys, numpy
from lasagne_daps import InputError, write_features
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
try:
    with write_features(sys.argv[1], stride=8) as writer:
        writer.add("b", [numpy.ones((1000, 500))])
except InputError as error:
    print(error)
"""
    result = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert "cannot be written" in result.stdout
    assert list(tmp_path.iterdir()) == [path]
    assert open_features(path, 1).names == ["a"]


def test_format_version_1_still_opens():
    with open_features(Path(__file__).parents[2] / "fixtures/stored/features-v1.hdf5") as features:
        assert (features.names, features.stride, features.basis, features.weights) == (
            ["clips/é"],
            8,
            "pca",
            "c3d",
        )
        assert (features.fps("clips/é"), features.n_frames("clips/é"), features.synthetic) == (
            25,
            30,
            True,
        )
        assert features.read("clips/é").tolist() == [[0, 1, 2], [3, 4, 5]]


def test_a_newer_format_is_rejected(tmp_path):
    path = write_layout(tmp_path, {"a": ROWS})
    with h5py.File(path, "a") as file:
        file.attrs["daps_features_version"] = 2
    with pytest.raises(InputError, match=r"format 2.*upgrade"):
        open_features(path, 1)


@pytest.mark.parametrize("stride", [None, 0, 2.5])
def test_the_stride_must_be_known(tmp_path, stride):
    with pytest.raises(InputError, match=r"--feature-stride \(FEATURE_STRIDE="):
        open_features(write_layout(tmp_path, {"a": ROWS}), stride)


@pytest.mark.parametrize("layout", ["groups", "gzip", "npy"])
@pytest.mark.parametrize("size", [0, 100, -1])
def test_a_truncated_file_is_rejected(tmp_path, layout, size):
    path = write_layout(tmp_path, {"a": ROWS}, layout)
    [file] = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:size])
    with pytest.raises(InputError, match="cannot be read as features"):
        open_features(path, 1)


@pytest.mark.parametrize("first", range(3))
def test_one_file_can_mix_the_hdf5_layouts(tmp_path, first):
    keys = np.roll(["{}/c3d_features", "{}", "{}/rgb"], first)
    with h5py.File(tmp_path / "f.hdf5", "w") as file:
        for i, key in enumerate(keys):
            file[key.format(i)] = ROWS + i
        file["group/c3d_features/rgb"] = ROWS
        file["link/rgb"] = h5py.SoftLink("/" + keys[0].format(0))
    with open_features(tmp_path / "f.hdf5", 1) as features:
        for i in range(len(keys)):
            assert np.array_equal(features.read(str(i)), ROWS + i)
        for name, message in ("group", "is not an array"), ("link", "is a link"):
            with pytest.raises(InputError, match=message):
                features.read(name)


@pytest.mark.parametrize(
    "reference_type", ["link", "inner link", "soft link", "storage", "virtual"]
)
def test_no_other_file_is_read(tmp_path, reference_type):
    other_path = str(write_layout(tmp_path, {"a": ROWS}))
    with h5py.File(tmp_path / "outer.hdf5", "w") as file:
        if reference_type == "link":
            file["a"] = h5py.ExternalLink(other_path, "a")
        elif reference_type == "inner link":
            file["a/c3d_features"] = h5py.ExternalLink(other_path, "a/c3d_features")
        elif reference_type == "soft link":
            file["z"], file["a"] = h5py.ExternalLink(other_path, "a"), h5py.SoftLink("/z")
        elif reference_type == "storage":
            file.create_dataset("a", (2, 6), "f4", external=[(other_path, 0, 48)])
        else:
            layout = h5py.VirtualLayout(ROWS.shape, "f8")
            layout[:] = h5py.VirtualSource(other_path, "a/c3d_features", ROWS.shape)
            file.create_virtual_dataset("a", layout)
    with pytest.raises(InputError, match=r"is a link|in other files"):
        open_features(tmp_path / "outer.hdf5", 1)


def test_pickle_is_not_executed(tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    np.save(tmp_path / "a.npy", np.array([[Payload()]], object))
    with pytest.raises(InputError, match="without pickles"):
        open_features(tmp_path, 1)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "rows", [ROWS.T, ROWS[0], ROWS[None], ROWS.astype(int), np.float32(1), np.zeros((3, 0))]
)
def test_invalid_array_error_names_the_video(tmp_path, rows):
    features = open_features(write_layout(tmp_path, {"a": ROWS, "b": rows}), 1)
    with pytest.raises(InputError, match=r"video 'b'.*\(n_rows, width\)"):
        features.read("b")


def test_a_small_file_that_claims_a_huge_array_is_rejected(tmp_path):
    with h5py.File(tmp_path / "f.hdf5", "w") as file:
        file.create_dataset("a", (10**7, 500), "f4", chunks=(1, 100))[0, 0] = 1
    with pytest.raises(InputError, match=r"video 'a'.*never written"):
        open_features(tmp_path / "f.hdf5", 1)
