"""Validating annotations against features."""

import numpy as np
import pytest

from lasagne_daps.common.annotations import read_annotations
from lasagne_daps.common.annotations.validation import check_dataset
from lasagne_daps.common.features import open_features, write_features


@pytest.fixture
def check_table(tmp_path):
    """Check a table against two videos of 1,600 frames."""

    def check_table(table, recorded_fps=None, **options):
        with write_features(tmp_path / "f.hdf5", stride=16) as writer:
            for name in ("v_a", "v_b"):
                writer.add(name, [np.zeros((100, 2))], fps=recorded_fps)
        (tmp_path / "a.csv").write_text(table)
        annotations = read_annotations(tmp_path / "a.csv", **options)
        return check_dataset(open_features(tmp_path / "f.hdf5"), annotations)

    return check_table


def test_common_irregularities_are_notes(check_table):
    report = check_table("video,start,end\na,50.5,66\na,9,8\nb,,\n", fps=25)
    assert report.ok
    assert report.notes == [
        "videos without annotations: 1 ('b')",
        "annotations that end before they start: 1 ('a')",
        "annotations that end past the video: 1 ('a')",
    ]


@pytest.mark.parametrize(
    ("table", "options", "problem"),
    [
        ("video,f-init,f-end\na,1,900\nc,1,2\n", {}, "without features: 1 ('c')"),
        ("video,start,end\na,300,900\n", {"unit": "seconds", "fps": 25}, "far past"),
        ("video,start,end\na,1.5,36\n", {}, "--fps"),
        ("video,f-init,f-end,video-frames\na,1,700,800\n", {}, "stride of 8, not 16"),
        ("video,start,end,fps\na,1.5,36,30\n", {"recorded_fps": 25}, "different frame rates"),
    ],
)
def test_inconsistent_data_is_a_problem(check_table, table, options, problem):
    report = check_table(table, **options)
    assert not report.ok
    assert any(problem in line for line in str(report).splitlines() if line.startswith("Problem"))


@pytest.mark.parametrize("stride", [8, 12, 16, 24, 32])
@pytest.mark.parametrize(
    "path", ["thumos14/test_segments_list.txt", "evaluation/annotations/thumos14/official_test"]
)
def test_only_the_right_stride_passes_on_thumos14(shared, path, stride):
    features = open_features(shared / "thumos14/features.hdf5", stride)
    assert check_dataset(features, read_annotations(shared / path, fps=30)).ok == (stride == 16)
