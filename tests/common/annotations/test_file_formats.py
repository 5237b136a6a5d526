"""One table of annotations, in result file format that other tools write."""

import datetime
import json

import numpy as np
import openpyxl
import pytest

from lasagne_daps.common.annotations import read_annotations, reject_unused_options
from lasagne_daps.common.annotations.parsers import json_records, tabular
from lasagne_daps.common.annotations.video_names import match_names
from lasagne_daps.common.errors import InputError

ROWS = [("hall", 1.5, 9.25), ("hall", 20.0, 31.5), ("yard", 4.2, 12.8), ("yard", 1040.5, 1062.0)]
SECONDS = {name: [[a, b] for v, a, b in ROWS if v == name] for name in ("hall", "yard")}


def make_table(header, format_row):
    return "\n".join([header, *(format_row(*values) for values in ROWS)]) + "\n"


def map_videos(make_entry):
    return {name: make_entry(segments) for name, segments in SECONDS.items()}


def format_clock(seconds):
    return f"00:{seconds // 60:02.0f}:{seconds % 60:06.3f}"


RECORDS = [{"Video ID": v, "id": 1, "start_time": a, "end_time": b} for v, a, b in ROWS]
FORMATS = {
    "duration": make_table("video,onset,duration", lambda v, a, b: f"{v},{a},{b - a:.2f}"),
    "end and duration": make_table(
        "video,start,end,duration", lambda v, a, b: f"{v},{a},{b},{b - a}"
    ),
    "milliseconds": make_table("video,start_ms,end_ms", lambda v, a, b: f"{v},{a * 1e3},{b * 1e3}"),
    "unit column": make_table("video,from,to,unit", lambda v, a, b: f"{v},{a * 1e3},{b * 1e3},ms"),
    "suffix": make_table("name,xmin,xmax", lambda v, a, b: f"{v},{a}s,{b} sec"),
    "paths": make_table("path,start,end", lambda v, a, b: f"C:\\clips\\{v}.MP4,{a},{b}"),
    "two names": make_table(
        "filename,video-name,t-start,t-end", lambda v, a, b: f"x{v},{v},{a},{b}"
    ),
    "ELAN": make_table(
        "Begin Time - hh:mm:ss.ms\tBegin Time - ss.msec\tEnd Time - ss.msec\tFile",
        lambda v, a, b: f"{format_clock(a)}\t{a}\t{b}\t{v}.eaf",
    ),
    "VIA": make_table(
        "# CSV_HEADER = metadata_id,file_list,temporal_segment_start,temporal_segment_end",
        lambda v, a, b: f'1,"[""{v}.mp4""]",{a},{b}',
    ),
    "background": make_table(
        "video,start,end,action-label,temporal-region-label",
        lambda v, a, b: f"{v},{a},{b},dig,Action\n{v},{b},{b + 1},,No action",
    ),
    "records": RECORDS,
    "wrapped records": {"version": 2, "annotations": RECORDS},
    "JSON Lines": "\n".join(map(json.dumps, RECORDS)),
    "QVHighlights": "\n".join(
        json.dumps({"vid": name, "query": "x", "duration": 1100, "relevant_windows": segments})
        for name, segments in SECONDS.items()
    ),
    "pairs": SECONDS,
    "triples": map_videos(lambda s: {"actions": [[7, a, b] for a, b in s]}),
    "nested": {
        "videos": [{"id": n, "events": [{"segment": x} for x in s]} for n, s in SECONDS.items()]
    },
    "clock strings": map_videos(
        lambda s: [{"begin": format_clock(a), "stop": format_clock(b)} for a, b in s]
    ),
    "TACoS": map_videos(
        lambda s: {
            "fps": 20,
            "num_frames": s[-1][1] * 21,
            "timestamps": np.multiply(s, 20).tolist(),
        }
    ),
}


def get_seconds(annotations):
    names = match_names(SECONDS, annotations, strict=True)
    assert len(names) == len(annotations)
    return {
        name: annotations[matched_name].seconds().tolist() for name, matched_name in names.items()
    }


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("block_rows", [1, 1000])
def test_each_format_gives_the_same_seconds(read_content, file_format, block_rows, monkeypatch):
    for module in tabular, json_records:
        monkeypatch.setattr(module, "BLOCK_ROWS", block_rows)
    assert get_seconds(read_content(FORMATS[file_format])) == SECONDS


def test_workbook_sheets_are_subsets(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    for title, rows in ("Train", ROWS), ("Test", [("gate", 1, 2.5)]):
        sheet = workbook.create_sheet(title)
        for row in ["My videos"], [], ["Video", "Start", "End"]:
            sheet.append(row)
        for name, start, end in rows:
            sheet.append([name, datetime.timedelta(seconds=start), end])
    workbook.save(tmp_path / "a.xlsx")
    assert get_seconds(read_annotations(tmp_path / "a.xlsx", prefer="train")) == SECONDS
    assert list(read_annotations(tmp_path / "a.xlsx", prefer="test")) == ["gate"]


def test_directory_of_subtitles_and_tables(tmp_path):
    (tmp_path / "hall.en.vtt").write_text(
        "WEBVTT\n\nfirst\n00:01.500 --> 00:09.250 line:0\n<v Ann>salt &amp;\n<i>oil</i>\n\n"
        "NOTE a remark\n\nsecond\n00:20.000 --> 00:31.500\n42\n"
    )
    cues = [
        f"{n}\r\n{format_clock(a)} --> {format_clock(b)}\r\nx\r\n"
        for n, (a, b) in enumerate(SECONDS["yard"])
    ]
    (tmp_path / "yard.srt").write_text("\r\n".join(cues).replace(".", ","), newline="")
    videos = read_annotations(tmp_path)
    assert (get_seconds(videos), videos["hall"].sentences) == (SECONDS, ("salt & oil", "42"))
    (tmp_path / "yard.csv").write_text("start,end\n1.5,2\n")
    with pytest.raises(InputError, match="are for one video"):
        read_annotations(tmp_path)


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("take,Von (s),bis", "video=take start=Von (s) end=bis"),
        ("take,a,b", {"video": "take", "t-init": "A", "t-end": "B"}),
        ("video,end,start", "start=end, end=start"),
        ("", "video=1 start=2 end=3"),
    ],
)
def test_named_columns(read_content, header, columns):
    text = make_table(header, lambda *row: ",".join(map(str, row)))
    assert get_seconds(read_content(text, columns=columns)) == SECONDS
    if header:
        records = [dict(zip(header.split(","), row, strict=True)) for row in ROWS]
        assert get_seconds(read_content(records, columns=columns)) == SECONDS


SECONDS_TABLE = "video,t-init,t-end\na,1,2\n"
TWO_UNIT_TABLE = "video,t-init,t-end,f-init,f-end,fps\na,100,200,{},{},{}\n"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (
            "take,start,end\na,1.5,2\n",
            {},
            "'take', 'start', 'end', and is missing the video's name",
        ),
        ("video,start,ende\na,1.5,2\n", {}, "'ende', and is missing an end"),
        ("video,start,ende,duration\na,1.5,2,9\na,3,4,9\n", {}, "duration is the whole video's"),
        ("id,script\nA,x\nB,A robot begins a video call and begins to hum\n", {}, "no line names"),
        ({"a": {"spans": [[1, 2]]}}, {}, "'spans', and is missing segments"),
        ({"a": [[1, 2], [None, None]]}, {}, "entry 2: has no times"),
        ({"a": [[1, 2, 3]]}, {}, r"give \[start, end\]"),
        ("video,start,end,label\na,1.5,2,dig\nb,,,dig\n", {}, "line 3: is missing a start"),
        ("video,start,end\na,0:01:00,0:09:00\n" + "a,17:20:00,17:42:00\n" * 2, {}, "whole minute"),
        ("video,start,end\na,00:00:01:15,00:00:09:07\n", {}, "SMPTE"),
        ("video,start,end,video-duration\na,0.2,0.4,60\n", {}, "--unit fractions"),
        ({"a": {"duration": 9, "timestamps": [[1000, 8000]]}}, {}, "889 times the length"),
        (TWO_UNIT_TABLE.format(6000, 12000, 30), {}, "imply 60 fps, but it states 30"),
        (TWO_UNIT_TABLE.format(6000, 7000, ""), {}, "no frame rate converts"),
        ('<?xml version="1.0"?>\n<annotations>', {}, "CVAT"),
        ([{"data": {}, "annotations": [{"result": []}]}], {}, "Label Studio"),
        ("WEBVTT\n\n00:01.000 --> 2\nx\n", {}, "line 3: is not a cue's times"),
        (SECONDS_TABLE, {"subset": "test"}, "has no subsets"),
        (SECONDS_TABLE, {"unit": "frames"}, "--unit frames cannot apply"),
        ({"a": {"duration": 9, "timestamps": [[1, 8]]}}, {"unit": "frames"}, "cannot apply"),
        (SECONDS_TABLE, {"columns": "label=kind"}, "is missing 'kind'"),
        (SECONDS_TABLE, {"columns": "take=video"}, "put the standard name first"),
        (SECONDS_TABLE, {"columns": "video"}, "write it as"),
    ],
)
def test_ambiguous_input_or_unused_option_is_rejected(read_content, content, options, message):
    with pytest.raises(InputError, match=message):
        read_content(content, **options)


def test_a_shared_option_must_take_effect_in_one_file(read_content):
    with_unit = read_content(SECONDS_TABLE, unit="frames", shared=True)
    without_unit = read_content("video,start,end\na,1,2\n", unit="frames", shared=True)
    assert (list(with_unit["a"].bounds), list(without_unit["a"].bounds)) == (
        ["seconds"],
        ["frames"],
    )
    reject_unused_options(with_unit, without_unit)
    with pytest.raises(InputError, match="cannot apply"):
        reject_unused_options(with_unit, with_unit)


@pytest.mark.parametrize(
    ("unit", "scale"), [("frames", 25), ("milliseconds", 1e3), ("fractions", 1 / 1100)]
)
def test_unit_option(read_content, unit, scale):
    text = make_table(
        "video,start,end,total length", lambda v, a, b: f"{v},{a * scale},{b * scale},1100"
    )
    video = read_content(text, unit=unit, fps=25)["yard"]
    np.testing.assert_allclose(video.seconds(), SECONDS["yard"])
    assert (video.unit_assumed, video.fps_assumed) == (False, True)


@pytest.mark.parametrize("fps", [24, 25, 30000 / 1001, 30, 60, 12.5])
def test_fps_is_inferred_from_frames_and_seconds(read_content, fps):
    text = make_table(
        "video,start,end,start_frame,stop_frame",
        lambda v, a, b: f"{v},{a},{b},{int(a * fps)},{int(b * fps)}",
    )
    video = read_content(text)["yard"]
    assert (video.fps, video.fps_implied) == (pytest.approx(fps, rel=1e-4), True)
    assert read_content(text, fps=10)["yard"].frames().tolist() == [[42, 128], [10405, 10620]]


def test_fps_is_inferred_from_video_lengths(read_content):
    entries = {
        n: {"duration_second": 20, "duration_frame": 20 * n, "annotations": []} for n in (24, 60)
    }
    assert [video.fps for video in read_content(entries, fps=30).values()] == [24, 60]


@pytest.mark.parametrize("column_name", ["partition", "Split", "set"])
def test_subset_column(read_content, column_name):
    text = f"video,t-init,t-end,{column_name}\na,1,2,train\nb,1,2,Test\n"
    assert (
        list(read_content(text, subset="test")) == list(read_content(text, prefer="test")) == ["b"]
    )


def test_class_names_take_priority_over_indices(read_content):
    actions = [
        {"label": n, "class": c, "segment": [1, 2]} for n, c in enumerate(["Dive", "Ambiguous"])
    ]
    video = read_content({"a": {"annotations": actions}})["a"]
    assert (video.labels, video.ambiguous.tolist()) == (("Dive", "Ambiguous"), [False, True])
    assert read_content("video,t-init,t-end,label-idx\na,1,2,7\n")["a"].labels == ("7",)
    assert read_content("video,t-init,t-end,label,type\na,1,2,dig,none\n")["a"].labels == ("dig",)


def test_arrays_and_dictionaries():
    assert get_seconds(read_annotations(map_videos(np.array))) == SECONDS
    entry = {"segments": np.array([[10, 20]]), "labels": ["dig"], "fps": 5, "duration": 9}
    video = read_annotations({"a": entry, "b": []}, unit="frames")["a"]
    assert (video.seconds().tolist(), video.labels, video.duration) == ([[2, 4]], ("dig",), 9)
    for invalid_source in None, 3, np.zeros((2, 2)), {"a": 3}, {"a": np.zeros((2, 2, 2))}:
        with pytest.raises(InputError):
            read_annotations(invalid_source)


@pytest.mark.parametrize("separator", [",", " ", "\t"])
def test_chunked_parsing_matches_unchunked(read_content, monkeypatch, separator):
    rng = np.random.default_rng(0)
    irregular_rows = ["", "a,1:05,1:06,x", "a,,,", "video,start,end,label", "'=b,1,2,x", "a,1,2"]
    irregular_rows = (
        irregular_rows[:2] + irregular_rows[3:5] if separator == " " else irregular_rows
    )
    rows = [f"v{n // 9},{n / 7},{n / 3},c{n % 3}" for n in range(300)]
    for line, row in zip(rng.choice(300, len(irregular_rows)), irregular_rows, strict=True):
        rows.insert(line, row)

    def read_or_get_error(*last_rows):
        try:
            text = "\r\n".join(["Title", "video,t-init,t-end,label", *rows, *last_rows])
            text = text.replace("video,start,end", "video,t-init,t-end").replace(",", separator)
            return {n: (v.seconds().tolist(), v.labels) for n, v in read_content(text).items()}
        except InputError as error:
            return str(error)

    endings = [(), ("a,1,inf,x",), (",1,2,x",), ("a,1,2,x,y",), ("Total,1,2,x",)]
    expected = [read_or_get_error(*last_rows) for last_rows in endings]
    monkeypatch.setattr(tabular, "_CHUNK_SIZE", 200)
    assert [read_or_get_error(*last_rows) for last_rows in endings] == expected
    assert [type(result) for result in expected] == [dict, str, str, str, str]


def test_text_is_normalized(read_content):
    [video] = read_content(
        "video,start,end,label,sentence\na,1.5,2,cafe\u0301\0,un\xa0cafe\u0301\n"
    ).values()
    assert (video.labels, video.sentences) == (("café",), ("un café",))


def test_constant_segment_duration_needs_confirmation(read_content):
    text = "video,start,duration\na,0.5,10\na,5.5,10\n"
    with pytest.raises(InputError, match='"duration=duration" if'):
        read_content(text)
    assert read_content(text, columns="duration=duration")["a"].seconds().tolist() == [
        [0.5, 10.5],
        [5.5, 15.5],
    ]
