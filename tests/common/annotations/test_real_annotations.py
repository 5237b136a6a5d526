"""The published annotation files of each data set agree, except for the listed differences."""

from collections import Counter

import numpy as np
import pytest

from lasagne_daps.common.annotations import read_annotations


@pytest.fixture(scope="module")
def thumos_directory(shared):
    return shared / "evaluation/annotations/thumos14"


@pytest.fixture(scope="module")
def ground_truth(thumos_directory):
    return read_annotations(thumos_directory / "thumos14_test_groundtruth.csv")


def count_segments(annotations, unit="seconds", ambiguous=True):
    return Counter(
        (name, *segment, is_ambiguous)
        for name, video in annotations.items()
        for segment, is_ambiguous in zip(
            getattr(video, unit)().tolist(), video.ambiguous, strict=True
        )
        if ambiguous or not is_ambiguous
    )


def get_video_ids(counter):
    return {name[-4:] for name, *_ in counter}


def test_the_ground_truth_table(ground_truth):
    video = ground_truth["video_test_0000278"]
    assert (video.duration, video.fps, video.n_frames) == (215.166667, 30, 6455)
    assert (
        len(ground_truth),
        count_segments(ground_truth).total(),
        count_segments(ground_truth, ambiguous=False).total(),
    ) == (
        213,
        3457,
        3358,
    )


def test_official_directory_gives_the_same_seconds_and_frames(thumos_directory, ground_truth):
    official = read_annotations(thumos_directory / "official_test")
    assert count_segments(official) == count_segments(ground_truth)
    for name, video in ground_truth.items():
        assert sorted(official[name].frames(video.fps).tolist()) == sorted(video.frames().tolist())


@pytest.mark.parametrize("unit", ["seconds", "frames"])
def test_daps_table_omits_26_rows_of_three_videos(shared, ground_truth, unit):
    daps = count_segments(read_annotations(shared / "thumos14/test_segments_list.txt"), unit)
    missing = count_segments(ground_truth, unit) - daps
    assert not daps - count_segments(ground_truth, unit)
    assert (missing.total(), get_video_ids(missing)) == (26, {"0270", "0814", "1081"})


def test_bsn_has_the_same_seconds_and_frames_within_one(thumos_directory, ground_truth):
    bsn = read_annotations(thumos_directory / "bsn_test_Annotation.csv")
    assert count_segments(bsn) == count_segments(ground_truth)
    # BSN truncates where the ground truth rounds, and uses other frame rates for some videos.
    for name, video in ground_truth.items():
        if video.fps == 30:
            expected, actual = (np.sort(v.frames(), axis=0) for v in (video, bsn[name]))
            assert np.abs(expected - actual).max() <= 1


def test_actionformer_omits_the_ambiguous_rows(thumos_directory, ground_truth):
    actionformer = read_annotations(thumos_directory / "actionformer_thumos14.json", prefer="test")
    assert count_segments(actionformer) == count_segments(ground_truth, ambiguous=False)


def test_gtad_also_omits_two_videos(thumos_directory, ground_truth):
    gtad = count_segments(read_annotations(thumos_directory / "gtad_thumos_gt.json", prefer="test"))
    assert not gtad - count_segments(ground_truth)
    assert get_video_ids(count_segments(ground_truth, ambiguous=False) - gtad) == {"0270", "1496"}


@pytest.mark.parametrize(
    ("path", "n_videos", "n_segments"),
    [
        ("evaluation/annotations/activitynet_v1_3/anet_v1_3_validation.json", 4926, 7654),
        ("evaluation/annotations/activitynet_captions/val_1.json", 4917, 17505),
        ("charades/charades_sta_test.txt", 1334, 3720),
    ],
)
def test_other_data_sets_load_completely(shared, path, n_videos, n_segments):
    annotations = read_annotations(shared / path)
    assert (len(annotations), count_segments(annotations).total()) == (n_videos, n_segments)


def test_charades_text_and_json_agree(shared):
    text = read_annotations(shared / "charades/charades_sta_test.txt")
    for name, video in read_annotations(shared / "charades/val.json").items():
        assert video.sentences == text[name].sentences
        assert np.array_equal(video.seconds()[:, 0], text[name].seconds()[:, 0])


@pytest.mark.parametrize(
    ("name", "n_videos", "n_segments"),
    [
        ("yc2_annotations_trainval.json", 457, 3492),
        ("tacos_test.json", 25, 4001),
        ("epic_val.csv", 138, 9668),
        ("qvh_val.jsonl", 1519, 2803),
    ],
)
def test_published_captions_load_completely_in_seconds(shared, name, n_videos, n_segments):
    videos = read_annotations(shared / "published-forms" / name, prefer="test")
    assert (len(videos), sum(len(v.sentences) for v in videos.values())) == (n_videos, n_segments)
    assert max(video.seconds().max() for video in videos.values()) < 3600


def test_tsp_matches_activitynet_without_background_rows(shared):
    official = shared / "evaluation/annotations/activitynet_v1_3/anet_v1_3_validation.json"
    tsp = read_annotations(shared / "published-forms/tsp_valid.csv")
    for name, video in read_annotations(official).items():
        assert tsp[name].labels == video.labels


def test_rtd_fps_is_inferred_although_it_states_30(shared, ground_truth):
    rtd = read_annotations(shared / "published-forms/rtd_thumos14_anno_action.json", prefer="test")
    assert count_segments(rtd) == count_segments(ground_truth)
    for name, video in ground_truth.items():
        assert (rtd[name].fps, rtd[name].duration) == pytest.approx(
            (video.fps, video.duration), rel=0.01
        )
