"""A file is read in the one way that fits, with a record of how, or it is rejected."""

import json
import logging
import zipfile

import numpy as np
import openpyxl
import pytest

from lasagne_daps.common import cli
from lasagne_daps.common.annotations import format_interpretation, read_annotations
from lasagne_daps.common.annotations.proposals import read_proposals
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.runs.datasets import Dataset

EXPECTED = {"a": [(2.5, 8.25, "lift"), (21.5, 30.75, "pour")], "b": [(4.5, 11.5, "pour")]}


def make_table(**columns):
    """Return EXPECTED as CSV. Each column is a list of three cells, or a field of EXPECTED."""
    rows = [(video, *event) for video, events in EXPECTED.items() for event in events]
    fields = dict(zip(("video", "start", "end", "label"), zip(*rows, strict=True), strict=True))
    cells = [fields[value] if isinstance(value, str) else value for value in columns.values()]
    lines = [columns, *zip(*cells, strict=True)]
    return "\n".join(",".join(map(str, line)) for line in lines)


def extend_table(**columns):
    standard = {name: name for name in ("video", "start", "end", "label")}
    return make_table(**{k: v for k, v in (standard | columns).items() if v is not None})


CLOCK = ["10:15:02", "10:15:21", "10:15:04"]
AMBIGUOUS = {
    "offset": (
        {"end": None, "duration": [5.75, 9.25, 7], "offset": [35.5, 35.5, 44.5]},
        "plus 'duration' .* is not 'offset'",
        "end=",
    ),
    "wrong duration": ({"duration": [5.75, 12.25, 7]}, "line 3: the start 21.5 plus", "duration="),
    "constant duration": ({"duration": [9.5] * 3}, "line 2: the start", "duration="),
    "row number": (
        {"video": None, "id": [1, 2, 3], "take": "video"},
        "'id' or 'take'",
        "video=take",
    ),
    "two videos": ({"file": ["x", "y", "z"]}, "'video' or 'file'", "video=video"),
    "numeric id": (
        {"video": None, "video_id": [2, 2, 1], "filename": "video"},
        "'video_id' or 'filename'",
        "video=filename",
    ),
    "generic label": (
        {"label": None, "type": ["interval"] * 3, "verb": "label"},
        "'type' or 'verb'",
        "label=verb",
    ),
    "two labels": ({"class": ["x", "x", "y"]}, "'label' or 'class'", "label=label"),
    "flag": ({"label": [1, 0, 1], "class": "label"}, "'class' or 'label'", "label=class"),
    "background type": ({"type": ["none", "Background", ""]}, "line 3.*'type'", "label=label"),
    "two sentences": (
        {"caption": ["x"] * 3, "sentence": ["y"] * 3},
        "'sentence' or 'caption'",
        "sentence=caption",
    ),
    "wall clock": (
        {
            "start": None,
            "end": None,
            "from": CLOCK,
            "to": CLOCK,
            "start_s": "start",
            "end_s": "end",
        },
        "'from' or 'start_s'.*'to' or 'end_s'",
        "start=start_s end=end_s",
    ),
    "epoch": (
        {"start_ms": [7e11, 7e11 + 19e3, 8e11], "end_ms": [7e11 + 5750, 7e11 + 28250, 8e11 + 7e3]},
        "give different times",
        "start=start end=end",
    ),
    "frames": (
        {"fps": [25] * 3, "start_frame": [62, 538, 112], "end_frame": [206, 779, 288]},
        "no frame rate converts",
        "start=start end=end",
    ),
}


@pytest.mark.parametrize("case", AMBIGUOUS)
def test_two_readings_are_rejected_until_one_is_chosen(read_content, list_events, case):
    columns, message, choice = AMBIGUOUS[case]
    with pytest.raises(InputError, match=f"{message}.*--columns"):
        read_content(extend_table(**columns))
    assert list_events(read_content(extend_table(**columns), columns=choice)) == EXPECTED


@pytest.mark.parametrize(
    ("columns", "ignored"),
    [
        (
            {"offset": [35.5] * 3, "id": [1, 2, 3], "type": ["x", "y", "z"]},
            ["offset", "id", "type"],
        ),
        ({"label": None, "type": ["interval"] * 3, "gesture": "label"}, ["type"]),
        ({"label": None, "tier": "label", "notes": ["x"] * 3}, ["notes"]),
        ({"label": None, "phase": "label"}, []),
        ({"label": [0, 1, 1], "category": "label"}, ["label"]),
        ({"path": ["x/a.mp4", "x/a.mp4", "x/b.mp4"]}, ["path"]),
        ({"xmin": [1, 2, 3], "ymin": [1, 2, 3], "time": CLOCK}, ["xmin", "ymin", "time"]),
        ({"start": ["2021-03-04 10:15"] * 3, "start (s)": "start"}, ["start"]),
        ({"duration": [5.8, 9.2, 7]}, []),
        ({"duration_ms": [5750, 9250, 7000]}, []),
        ({"duration": [40, 40, 12]}, []),
        ({"start": None, "end": None, "onset": "start", "offset": "end"}, []),
        ({"start": None, "end": None, "time": "start", "duration": [5.75, 9.25, 7]}, []),
    ],
)
def test_one_reading_is_used_and_the_other_columns_are_listed(
    read_content, list_events, columns, ignored
):
    annotations = read_content(extend_table(**columns))
    assert list_events(annotations) == EXPECTED
    assert annotations.interpretation.get("ignored_columns", []) == ignored


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("video,xmin,ymin,xmax,ymax,time\na,1.5,2,3,4,5\n", "bounding boxes"),
        (make_table(id=[1, 2, 3], start="start", end="end"), "or a row number"),
        ("video,start,end\na,0.25,0.5\n", "seconds or fractions"),
        ({"a": [[300, 900]]}, "seconds, frames or milliseconds"),
        ({"version": 1, "videos": {"a": [[1, 2]]}}, "keys 'version', 'videos'.*JSON formats are"),
        ({"videos": [{"id": "a"}], "annotations": [{"id": 1}]}, "'videos' or 'annotations'"),
        ("video,timestamp,title\na,0:10,Intro\n", "missing an end"),
        ("video,start,title\na,0:10,Intro\n", "missing an end"),
        ({"a": {"chapters": [{"time": 10.5, "title": "Intro"}]}}, "missing an end"),
        ([{"video": "a", "timestamp": 10.5, "text": "Intro"}], "missing an end"),
        ("0:00 Intro\n1:05 - First steps\n", "the end is missing"),
    ],
)
def test_the_error_names_the_cause(read_content, content, message):
    with pytest.raises(InputError, match=message):
        read_content(content)


def test_two_score_columns_must_agree(tmp_path):
    (tmp_path / "p.csv").write_text(extend_table(score=[3, 2, 1], confidence=[0.1, 0.2, 0.3]))
    with pytest.raises(InputError, match="'score' or 'confidence'"):
        read_proposals(tmp_path / "p.csv")
    proposals = read_proposals(tmp_path / "p.csv", columns="score=confidence")
    assert proposals.videos["a"].scores.tolist() == [0.1, 0.2]
    assert proposals.interpretation["columns"]["confidence"] == "score"


def test_the_interpretation_is_json_and_a_command_prints_it_once(tmp_path, capsys):
    path = tmp_path / "a.csv"
    path.write_text("Title\n" + extend_table(label=["BR", "BG", "GR"], by=["x"] * 3) + "\nc,,,,")
    interpretation = read_annotations(path).interpretation
    assert json.loads(json.dumps(interpretation)) == {
        "file": "a.csv",
        "format": "table",
        "videos": 3,
        "segments": 2,
        "unit": "seconds (inferred from the values)",
        "columns": {name: name for name in ("video", "start", "end", "label")},
        "ignored_columns": ["by"],
        "left_out": {
            "lines above the header": 1,
            "segments with the background label 'BG' (--label-map \"BG=BG\" keeps them)": 1,
            "rows without times, which only name a video": 1,
        },
    }
    parser = cli.Parser()
    parser.add_command("read", lambda _: [read_annotations(path) for _ in range(2)])
    parser.run(["read"])
    assert capsys.readouterr().err == format_interpretation(interpretation | {"file": path}) + "\n"
    assert read_annotations({"a": [[1, 2]]}).interpretation == {}


def test_an_unread_column_of_words_is_named(read_content):
    annotations = read_content(extend_table(label=None, verb="label"))
    assert '--columns "label=verb"' in format_interpretation(annotations.interpretation)


def test_a_copy_keeps_the_labels_and_interpretation_of_its_source(read_content, caplog):
    actions = [{"segment": [1, 2], "label": label} for label in ("BG", "-1")]
    copy = {"database": {"a": {"annotations": actions}}, "source_interpretation": {"videos": 9}}
    with caplog.at_level(logging.INFO, "lasagne_daps"):
        annotations = read_content(copy)
    assert (annotations["a"].labels, annotations.interpretation) == (("BG", "-1"), {"videos": 9})
    assert not caplog.text


def test_labels_stay_distinct_and_doubtful_ones_can_be_confirmed(read_content):
    grades = read_content(extend_table(label=["A", "A-", "a"]))
    assert (grades["a"].labels, len(grades.interpretation["notes"])) == (("A", "A-"), 2)
    assert read_content(extend_table(label=["BR", "BG", "x"]), label_map="BG=BG")["a"].labels == (
        "BR",
        "BG",
    )
    negatives = extend_table(label=[1, -1, 1], classname="label")
    with pytest.raises(InputError, match="line 3: label is -1 in 1 row"):
        read_content(negatives)
    assert read_content(negatives, label_map="-1=background")["a"].labels == ("lift",)
    assert read_content(extend_table(label=[1, -1, 1]), label_map="-1=-1")["a"].labels == (
        "1",
        "-1",
    )


@pytest.mark.parametrize(
    "text", ["7 lift\n9 pour\n", "7,lift\r\n9,pour", '{"7": "lift", "9": "pour"}']
)
def test_label_map(read_content, list_events, tmp_path, text):
    (tmp_path / "map").write_text(text)
    table = extend_table(label=[7, 9, 9])
    for label_map in tmp_path / "map", "7=lift 9=pour", "7=lift, 9 = pour", {7: "lift", 9: "pour"}:
        annotations = read_content(table, label_map=label_map)
        assert list_events(annotations) == EXPECTED
        assert annotations.interpretation["changed"]["labels '9' renamed to 'pour'"] == 2


def test_label_map_applies_to_parsed_data(read_content, list_events):
    label_map = {"lift": "background", "pour": "tip"}
    annotations = read_annotations(read_content(extend_table()), label_map=label_map)
    assert list_events(annotations)["a"] == [(21.5, 30.75, "tip")]
    entry = {"segments": [[1, 2], [3, 4]], "scores": [1, 2], "labels": ["lift", "pour"]}
    video = read_proposals(read_proposals({"a": entry}), label_map=label_map).videos["a"]
    assert (video.segments.tolist(), video.labels.tolist()) == ([[3, 4]], ["tip"])


@pytest.mark.parametrize(
    ("label_map", "message"),
    [
        ("x=y", "none of the labels"),
        ("7=9 9=7", "cannot also be"),
        ("7=a 7=b", "keep one"),
        ("7=", "write it"),
    ],
)
def test_invalid_label_map(read_content, label_map, message):
    with pytest.raises(InputError, match=message):
        read_content(extend_table(label=[7, 9, 9]), label_map=label_map)


def test_point_events(read_content, list_events):
    text = extend_table() + "\nb,0.25,0.25,peck\nb,20,20,pour"
    annotations = read_content(text)
    assert list_events(annotations) == EXPECTED
    assert list(annotations.interpretation["left_out"].values()) == [2]
    extended = [(0, 1.25, "peck"), (19, 21, "pour")]
    assert list_events(read_content(text, point_length=2))["b"][1:] == extended
    only_times = "video,time,label\nb,0.25,peck\nb,20,pour"
    assert list_events(read_content(only_times, point_length=2)) == {"b": extended}
    in_frames = read_content("video,frame,label\nb,50,x\n", point_length=2, fps=10)
    assert in_frames["b"].frames().tolist() == [[40, 60]]
    with pytest.raises(InputError, match=r"points in time.*--point-length"):
        read_content("video,start,end\na,1.5,1.5\n")
    with pytest.raises(InputError, match="--point-length has no effect"):
        read_content(extend_table(), point_length=2)


def test_a_rare_empty_segment_is_kept_unless_its_class_has_no_other(read_content):
    text = extend_table() + "\nb,1,2,lift" * 60 + "\nc,5,5,lift\nc,6,6,peck"
    assert read_content(text)["c"].labels == ("lift",)


def test_description_is_the_sentence_of_one_segment_but_not_of_a_video(read_content):
    record = {"video": "a", "segment": [1.5, 2], "description": "x"}
    for columns in None, "sentence=description":
        assert read_content([record], columns=columns)["a"].sentences == ("x",)
    assert read_content({"a": {"segments": [[1.5, 2]], "description": "x"}})["a"].sentences == ()


def test_a_sentence_keeps_its_windows(read_content):
    windows = [[[1, 2], [5, 6]], [[3, 4]], [[7, 8], [9, 10]]]
    records = [{"vid": "a", "query": "x", "relevant_windows": w} for w in windows]
    table = "video,t-init,t-end,query,qid\n" + "".join(
        f"a,{start},{end},x,{qid}\n" for qid, w in enumerate(windows) for start, end in w
    )
    for content in records, table:
        video = read_content(content)["a"]
        assert [video.seconds()[rows].tolist() for rows in video.group_windows()] == windows
    assert len(read_content(table.replace("qid", "n"))["a"].group_windows()) == 5


def test_unicode_forms_of_a_name_are_one_video(read_content):
    annotations = read_content(extend_table(video=["caf\u00e9", "cafe\u0301", "b"]))
    assert [len(video.labels) for video in annotations.values()] == [2, 1]


def test_several_training_files(tmp_path, list_events):
    header, *rows = extend_table().splitlines()
    paths = [tmp_path / name for name in ("a.csv", "b.csv")]
    for path, lines in zip(paths, (rows[:2], rows[2:]), strict=True):
        path.write_text("\n".join([header, *lines]))
    data = Dataset(**Dataset(train=paths).to_dict())
    assert list_events(data.read_train()) == EXPECTED
    assert [file["segments"] for file in data.read_train().interpretation["files"]] == [2, 1]
    assert Dataset(train=paths[:1]).to_dict() == {"train": str(paths[0])}
    for text, message in ("video,start,end\nb,1.5,2", "no labels"), (extend_table(), "is also in"):
        paths[1].write_text(text)
        with pytest.raises(InputError, match=message):
            data.read_train()


def save_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


SHEET = [["video", "start", "end"], ["a", 1.5, 2]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([["video", "strat", "end"], ["b", 1.5, 2]], "sheet 'Other'.*'strat'"),
        ([["video", "von", "bis"], ["b", 1.5, 2]], "sheet 'Other'.*'von'"),
        ([["b", 1.5, 2]], "sheet 'Other'"),
        ([SHEET[0], ["b", "=1+1", "=2+2"]], "sheet 'Other', row 2: 'start' is a formula"),
    ],
)
def test_workbook_rows_are_not_dropped_silently(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        read_annotations(save_workbook(tmp_path / "a.xlsx", First=SHEET, Other=rows))


def test_workbook_sheets_are_counted_or_combined(tmp_path):
    totals = [["label", "count", "total (s)"], ["x", 1, "=SUM(First!C:C)"]]
    path = save_workbook(tmp_path / "a.xlsx", A=SHEET, B=[SHEET[0], ["b", 3, 4]], Totals=totals)
    annotations = read_annotations(path, columns="subset=")
    assert list(annotations) == ["a", "b"]
    assert annotations.interpretation["left_out"] == {
        "sheet 'Totals', which has no start and end": 1
    }


def test_empty_rows_below_a_sheet_are_not_parsed(tmp_path):
    source = save_workbook(tmp_path / "a.xlsx", A=SHEET)
    # The last of the empty rows is invalid XML, so that parsing it would raise.
    rows = b"".join(b'<row r="%d"><c r="A%d" s="0"/></row>' % (n, n) for n in range(3, 999)) + b"<<"
    with zipfile.ZipFile(source) as archive, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as copy:
        for name in archive.namelist():
            copy.writestr(name, archive.read(name).replace(b"</sheetData>", rows + b"</sheetData>"))
    np.testing.assert_array_equal(read_annotations(tmp_path / "b.xlsx")["a"].seconds(), [[1.5, 2]])
