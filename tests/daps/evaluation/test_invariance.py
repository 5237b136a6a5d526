"""A score depends on the data, and not on how the files present it."""

import csv
import json

import numpy as np
import openpyxl
import pytest

from lasagne_daps.cli.main import main
from lasagne_daps.common.annotations import read_annotations
from lasagne_daps.common.errors import InputError
from lasagne_daps.evaluation import evaluate, evaluate_detections, format_table
from lasagne_daps.evaluation.proposal_files import Proposals, VideoProposals
from lasagne_daps.evaluation.protocols import choose_protocol

FORMATS = ("csv", "tsv", "xlsx", "jsonl", "json")
TIME_COLUMNS = {
    "seconds": ("t-init", "t-end"),
    "frames": ("f-init", "f-end"),
    "milliseconds": ("start_ms", "end_ms"),
}


def draw_rows(rng, count):
    """Return (video, first frame, last frame, label, score) rows."""
    return [
        (video, start, start + int(rng.integers(5, 60)), str(rng.choice(["run", "sit"])), score)
        for video in ("dock", "yard", "ramp")
        for start, score in zip(
            rng.integers(1, 150, count).tolist(), rng.random(count).tolist(), strict=True
        )
    ]


def write_random_form(rng, stem, rows, fps, has_scores):
    """Write `rows` with a random format, unit, column order and set of unrelated columns."""
    unit, suffix = rng.choice(list(TIME_COLUMNS)), rng.choice(FORMATS)
    path, records = stem.with_suffix(f".{suffix}"), []
    for video, first, last, label, score in rows:
        times = {
            "frames": [first, last],
            "seconds": [first / fps, last / fps],
            "milliseconds": [first * 1000 / fps, last * 1000 / fps],
        }
        record = {"video": video, "label": label} | ({"score": score} if has_scores else {})
        if suffix == "json":
            records.append(record | {"segment": times["seconds"]})
        else:
            extra = {"annotator": "kim", "camera": 3, "temperature": rng.uniform(10, 30)}
            records.append(record | dict(zip(TIME_COLUMNS[unit], times[unit], strict=True)) | extra)
    if suffix == "json":
        videos = {}
        for record in records:
            videos.setdefault(record.pop("video"), []).append(record)
        database = {name: {"annotations": entries} for name, entries in videos.items()}
        path.write_text(json.dumps({"results": videos} if has_scores else {"database": database}))
        return path
    columns = rng.permutation(list(records[0])[: len(records[0]) - rng.integers(4)]).tolist()
    table = [columns, *([record[column] for column in columns] for record in records)]
    if suffix == "xlsx":
        workbook = openpyxl.Workbook()
        for row in table:
            workbook.active.append(row)
        workbook.save(path)
    elif suffix == "jsonl":
        lines = (json.dumps(dict(zip(columns, row, strict=True))) for row in table[1:])
        path.write_text("\n".join(lines))
    else:
        with path.open("w", newline="") as file:
            csv.writer(file, delimiter="," if suffix == "csv" else "\t").writerows(table)
    return path


@pytest.mark.parametrize("seed", range(12))
def test_scores_do_not_depend_on_format_unit_or_columns(tmp_path, seed):
    rng, fps = np.random.default_rng(seed), (1, 2.5, 10, 25)[seed % 4]
    protocol = "activitynet" if seed >= 8 else None
    actions, detections, results = draw_rows(rng, 4), draw_rows(rng, 25), []
    for _ in range(5):
        files = (
            write_random_form(rng, tmp_path / "detections", detections, fps, True),
            write_random_form(rng, tmp_path / "annotations", actions, fps, False),
        )
        recall = evaluate(*files, fps=fps, protocol=protocol, draws=0)
        precision = evaluate_detections(*files, fps=fps, protocol=protocol, min_score=0.5)
        results.append([recall["average_recall"], precision["mAP"], precision["confusion"]])
    assert 0 < recall["ar_at"]["100"] < 1 and 0 < precision["average_mAP"] < 1
    assert results == [results[0]] * 5


def copy_annotations(annotations, unit):
    """Return the annotations in `unit` as detections."""
    videos = {
        name: VideoProposals(
            video.bounds[unit],
            np.ones(len(video.ambiguous)),
            labels=np.array(video.labels, object) if video.labels else None,
        )
        for name, video in annotations.items()
    }
    return Proposals(videos, unit)


@pytest.mark.parametrize(
    "name",
    [
        "anet_anno_action.json",
        "epic_val.csv",
        "qvh_val.jsonl",
        "rtd_thumos14_anno_action.json",
        "tacos_test.json",
        "tsp_valid.csv",
        "yc2_annotations_trainval.json",
    ],
)
def test_copy_of_a_published_file_scores_100(shared, name):
    annotations = read_annotations(shared / "published-forms" / name, prefer="test")
    # To save time, keep every video with a segment of length 0, but only 500 of the others.
    annotations = annotations.with_videos(
        video
        for index, video in enumerate(annotations.values())
        if index < 500 or not np.diff(video.seconds()).all()
    )
    for unit in next(iter(annotations.values())).bounds:
        copy = copy_annotations(annotations, unit)
        assert evaluate(copy, annotations, draws=0)["average_recall"][-1] == 1
        metrics = evaluate_detections(copy, annotations, min_score=1)
        assert (metrics["average_mAP"], metrics["recall"]) == (1, 1)


@pytest.mark.parametrize("protocol", ["thumos", "activitynet"])
@pytest.mark.parametrize("fps", [1.875, 25])
@pytest.mark.parametrize("offsets", [(0, 0), (0, -1), (1, 0)])
def test_copy_of_either_unit_of_a_table_scores_100(tmp_path, protocol, fps, offsets):
    """The frames are truncated, and may exclude the end or count from 1."""
    seconds = np.array([[2.03, 4.11], [12.43, 14.95], [20.23, 22.27], [30.5, 33.33]])
    frames = (seconds * fps).astype(int) + offsets
    rows = (f"a,{a},{b},{c},{d},{fps}" for (a, b), (c, d) in zip(seconds, frames, strict=True))
    path = tmp_path / "a.csv"
    path.write_text("\n".join(["video,t-init,t-end,f-init,f-end,fps", *rows]))
    for unit, segments in ("seconds", seconds), ("frames", frames):
        copy = Proposals({"a": VideoProposals(segments, np.ones(4))}, unit)
        assert evaluate(copy, path, protocol=protocol)["average_recall"][-1] == 1
        assert evaluate_detections(copy, path, protocol=protocol)["average_mAP"] == 1


def test_segment_without_length_matches_only_its_copy():
    annotations = {"a": [[5, 5], [9, 9], [20, 30], [40, 38]]}
    proposals = {"a": [[5, 5, 1], [8, 8, 0.7], [20, 30, 0.9], [40, 38, 0.8]]}
    assert evaluate(proposals, annotations)["ar_at"]["100"] == 0.75
    assert evaluate_detections(proposals, annotations)["average_mAP"] == 0.75


@pytest.mark.parametrize("fps", [None, 1, 1.875, 7.5])
def test_times_are_not_rounded_to_a_feature_rate(fps):
    metrics = evaluate({"a": [[3.44, 5.093, 1]]}, {"a": [[3.2, 5.333]]}, fps=fps)
    assert metrics["ar_at"]["100"] == pytest.approx(6 / 11)  # The tIoU is 0.775.
    assert "in seconds for 1 videos" in format_table(metrics)


def test_thumos14_recall_needs_a_frame_rate():
    with pytest.raises(InputError, match="--fps"):
        evaluate({"video_test_0000004": [[1, 2, 1]]}, {"video_test_0000004": [[1, 2]]})


@pytest.mark.parametrize(
    ("videos", "expected"),
    [
        ("v_QOlSCBRmfWY v_ehGHCYKzyZ8", "activitynet"),
        ("JDg--pjY5gg.mp4 videos/PLek2e8NlKc.mkv", "activitynet"),
        ("video_test_0000004 video_test_0000006", "thumos"),
        ("video_00004 video_00008", "thumos"),
        ("Kitchen_004 Hallway_008", "thumos"),
        ("KitchenCamA KitchenCamE", "thumos"),
        ("20200626_10 19991231_14", "thumos"),
        ("v_QOlSCBRmfWY v_ehGHCYKzyZ8 dock", "thumos"),
    ],
)
def test_default_protocol_follows_the_videos(videos, expected):
    assert choose_protocol(None, videos.split()) == expected


def test_every_form_of_a_benchmark_has_its_protocol(shared):
    directory = shared / "evaluation/annotations"
    thumos_files = "official_test", "gtad_thumos_gt.json", "actionformer_thumos14.json"
    for path in (directory / "thumos14" / name for name in thumos_files):
        assert choose_protocol(None, read_annotations(path, prefer="test")) == "thumos"
    subset = directory / "activitynet_v1_3/anet_v1_3_validation_P.json"
    for path in subset, shared / "published-forms/tsp_valid.csv":
        assert choose_protocol(None, read_annotations(path, prefer="test")) == "activitynet"


def test_label_map_and_point_length_apply_to_both_files(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("video,start,end,label\na,1.5,4,Diving\na,9,9,Splash\n")
    (tmp_path / "d.csv").write_text("video,start,end,label,score\na,1.5,4,7,1\na,9,9,8,1\n")
    command = ["eval", "--detections", "d.csv", "--annotations", "a.csv", "--json", "m.json"]
    assert main(command) == 1 and "--label-map" in capsys.readouterr().err
    assert main([*command, "--label-map", "7=Diving 8=Splash", "--point-length", "2"]) == 0
    metrics = json.loads((tmp_path / "m.json").read_text())
    assert (metrics["average_mAP"], metrics["n_annotations"]) == (1, 2)
    assert metrics["interpretation"]["detections"]["changed"]
    assert "Evaluator: mAP as ActivityNet's eval_detection.py" in capsys.readouterr().out
