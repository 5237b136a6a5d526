"""Confident events as spreadsheets, as files for annotation tools, and as clips."""

import csv
import json
import zipfile
from itertools import pairwise
from xml.etree import ElementTree

import av
import numpy as np
import openpyxl
import pandas as pd
import pytest

import lasagne_daps as daps
from lasagne_daps.common.annotations.video_names import match_names
from lasagne_daps.evaluation.proposal_files import Proposals, VideoProposals
from lasagne_daps.events.writing import write_events
from tests.helpers.videos import write_video

FPS, FORMULA = 10, '=SUM(1,"2")'
# The second "run" overlaps the first too little to be its duplicate. The third is a duplicate.
ROWS = {
    "café 100%41": [
        (1.9, 3.5, 0.8, "run"),
        (0.5, 2.0, 0.9, "run"),
        (0.6, 2.0, 0.7, "run"),
        (1.0, 1.3, 0.6, FORMULA),
        (3.6, 3.9, 0.1, "run"),
    ],
    "-b": [(3.0, 4.0, 0.7, "../<up> & away")],
    "none": [(1.0, 2.0, 0.2, "run")],
}
EXPECTED = [
    ("café 100%41", 0.5, 2.0, 1.5, "run", 0.9),
    ("café 100%41", 1.0, 1.3, 0.3, FORMULA, 0.6),
    ("café 100%41", 1.9, 3.5, 1.6, "run", 0.8),
    ("-b", 3.0, 4.0, 1.0, "../<up> & away", 0.7),
]
TOTALS = [
    ("café 100%41", FORMULA, 1, 0.3),
    ("café 100%41", "run", 2, 3.1),
    ("-b", "../<up> & away", 1, 1),
    ("none", None, 0, 0),
]


def make_detections(rows_by_video):
    videos = {}
    for name, rows in rows_by_video.items():
        start, end, scores, labels = map(np.array, zip(*rows, strict=True))
        videos[name] = VideoProposals(np.stack([start, end], 1), scores, FPS, labels.astype(object))
    return Proposals(videos, "seconds")


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """Each frame's brightness is 6 times its index."""
    directory = tmp_path_factory.mktemp("videos")
    frames = [np.full((48, 64, 3), 6 * index, np.uint8) for index in range(40)]
    for name in ROWS:
        write_video(directory / f"{name}.mp4", frames, FPS, sound=2 * (name != "-b"), rotation=90)
    return directory


def export_events(videos, *paths, **options):
    return write_events(paths, make_detections(ROWS), videos=videos, confident=0.5, **options)


def test_workbook_has_events_and_totals_and_no_formula(tmp_path):
    export_events(None, tmp_path / "e.xlsx")
    workbook = openpyxl.load_workbook(tmp_path / "e.xlsx", data_only=True)
    header = ("video", "start (s)", "end (s)", "duration (s)", "label", "score")
    assert list(workbook["events"].values) == [header, *EXPECTED]
    assert list(workbook["totals"].values)[1:] == TOTALS
    with zipfile.ZipFile(tmp_path / "e.xlsx") as archive:
        assert not any(b"<f>" in archive.read(name) for name in archive.namelist())


def test_csv_is_comma_separated_and_has_no_formula(tmp_path):
    export_events(None, tmp_path / "e.csv")
    events, totals = (pd.read_csv(tmp_path / name) for name in ("e.csv", "e.totals.csv"))
    assert events.iloc[:, 1:4].to_numpy().tolist() == [list(row[1:4]) for row in EXPECTED]
    assert totals["total (s)"].tolist() == [row[3] for row in TOTALS]
    for name in "e.csv", "e.totals.csv":
        rows = csv.reader((tmp_path / name).read_text("utf-8").splitlines())
        assert not [cell for row in rows for cell in row if cell.startswith(("=", "-"))]


def test_control_characters_and_undecodable_names_are_replaced(tmp_path):
    detections = make_detections({"a\udcff": [(0.0, 1.0, 0.9, "b\x07")]})
    write_events([tmp_path / "e.xlsx", tmp_path / "e.csv"], detections)
    for table in pd.read_excel(tmp_path / "e.xlsx"), pd.read_csv(tmp_path / "e.csv"):
        assert table.loc[0, ["video", "label"]].tolist() == ["a\ufffd", "b\ufffd"]


@pytest.mark.parametrize("name", ["e.xlsx", "e.csv", "e.labelstudio.json", "{video}.eaf"])
def test_every_format_is_read_back(videos, tmp_path, name):
    export_events(videos, tmp_path / name)
    paths = sorted(tmp_path.glob(name.replace("{video}", "*")))
    annotations = daps.Dataset(train=tuple(paths)).read_train()
    names = match_names(annotations, ROWS)
    actual = sorted(
        (names[key], round(start, 3), round(end, 3), label)
        for key, video in annotations.items()
        for (start, end), label in zip(video.seconds().tolist(), video.labels, strict=True)
    )
    assert actual == sorted(
        (video, start, end, label) for video, start, end, _, label, _ in EXPECTED
    )


def test_eaf_follows_the_schema_and_has_no_overlap_within_a_tier(videos, tmp_path):
    export_events(videos, tmp_path / "elan/{video}.eaf", labels=["unseen"])
    root = ElementTree.parse(tmp_path / "elan/café 100%41.eaf").getroot()
    assert {"AUTHOR", "DATE", "VERSION"} <= root.attrib.keys()
    assert [child.tag for child in root] == [
        "HEADER",
        "TIME_ORDER",
        *5 * ["TIER"],
        "LINGUISTIC_TYPE",
    ]
    relative_url = root.find("HEADER/MEDIA_DESCRIPTOR").get("RELATIVE_MEDIA_URL")
    assert (tmp_path / "elan" / relative_url).samefile(videos / "café 100%41.mp4")
    times = {
        slot.get("TIME_SLOT_ID"): int(slot.get("TIME_VALUE")) for slot in root.iter("TIME_SLOT")
    }
    assert list(times.values()) == [500, 1000, 1300, 1900, 2000, 3500]
    for tier in root.iter("TIER"):
        annotations = tier.iter("ALIGNABLE_ANNOTATION")
        bounds = [times[a.get(f"TIME_SLOT_REF{i}")] for a in annotations for i in (1, 2)]
        assert all(first <= second for first, second in pairwise(bounds))


def test_label_studio_tasks_match_their_interface(videos, tmp_path):
    export_events(videos, tmp_path / "e.labelstudio.json", labels=["unseen"])
    tasks = json.loads((tmp_path / "e.labelstudio.json").read_text())
    control, player = ElementTree.parse(tmp_path / "e.labelstudio.xml").getroot()
    assert (player.get("value"), player.get("frameRate")) == ("$video", "$fps")
    url = f"/data/local-files/?d={videos.name}/caf%C3%A9%20100%2541.mp4"
    assert tasks[0]["data"] == {"video": url, "fps": FPS}
    results = [result for task in tasks for result in task["predictions"][0]["result"]]
    assert results[0]["value"]["ranges"] == [{"start": 6, "end": 21}]
    assert {(r["from_name"], r["to_name"]) for r in results} == {
        (control.get("name"), player.get("name"))
    }
    labels = {result["value"]["timelinelabels"][0] for result in results}
    assert {label.get("value") for label in control} == labels | {"unseen"}


@pytest.mark.parametrize("name", ["e.xlsx", "e.csv", "e.labelstudio.json", "{video}.eaf"])
def test_corrections_are_not_overwritten(videos, tmp_path, name):
    for _ in range(2):
        export_events(videos, tmp_path / name)
    edited = tmp_path / name.replace("{video}", "none")
    edited.write_text("corrections")
    with pytest.raises(daps.InputError, match="may hold corrections"):
        export_events(videos, tmp_path / name)
    assert edited.read_text() == "corrections"


def test_clips_have_exactly_their_frames_and_safe_names(videos, tmp_path):
    export_events(videos, clips=tmp_path / "clips")
    names = [
        "café_100_41_00000.50-00002.00_run.mp4",
        "café_100_41_00001.00-00001.30_SUM_1_2.mp4",
        "café_100_41_00001.90-00003.50_run.mp4",
        "b_00003.00-00004.00_up_away.mp4",
    ]
    assert {path.name for path in tmp_path.rglob("*")} == {"clips", *names}
    for name, (video, start, end, *_) in zip(names, EXPECTED, strict=True):
        with av.open(str(tmp_path / "clips" / name)) as clip:
            frames = np.array([frame.to_ndarray(format="rgb24") for frame in clip.decode(video=0)])
            assert len(clip.streams.audio) == (video != "-b")
        assert frames.shape[1:3] == (64, 48)
        indices = np.rint(frames.mean(axis=(1, 2, 3)) / 6)
        assert indices.tolist() == list(range(round(start * FPS), round(end * FPS)))
    with av.open(str(tmp_path / "clips" / names[2])) as clip:
        samples = abs(np.hstack([frame.to_ndarray() for frame in clip.decode(audio=0)]))[0]
    assert samples[:4000].max() > 0.2  # The tone ends 0.1 s into this clip.
    assert samples[12_000:].max() < 0.01

    (tmp_path / "clips" / names[1]).unlink()
    inode = (tmp_path / "clips" / names[0]).stat().st_ino
    export_events(videos, clips=tmp_path / "clips")
    assert (tmp_path / "clips" / names[1]).exists()
    assert (tmp_path / "clips" / names[0]).stat().st_ino == inode


def test_long_and_similar_labels_give_distinct_clips(videos, tmp_path):
    rows = [(0.0, 1.0, 0.9, "é" * 200 + end) for end in "ab"]
    write_events([], make_detections({"none": rows}), videos=videos, clips=tmp_path)
    assert len(list(tmp_path.iterdir())) == 2
