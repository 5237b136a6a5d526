"""The exports of BORIS, ELAN and Label Studio, per-frame labels, and corrected subtitles."""

import json

import numpy as np
import pytest

from lasagne_daps.common.annotations import read_annotations
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.viewing.cues import Cue, write_srt, write_webvtt

EVENTS = [(2.5, 8.25, "lift"), (4.0, 30.75, "pour")]
BORIS_HEADER = (
    "Observation id,Description,Source,Time offset (s),Media duration (s),FPS (frame/s),Subject,"
    "Behavior,Behavioral category,Behavior type,{},Media file name\n"
)


def make_boris_table(time_columns, rows, offset=0):
    prefix = f"obs,a day,player #1:a.mp4;b.mp4|player #2:c.mp4,{offset},50.0;40.0|90.0,30;25|30"
    return BORIS_HEADER.format(time_columns) + "".join(f"{prefix},hen,{row}\n" for row in rows)


@pytest.mark.parametrize("offset", [0, 100])
def test_boris_times_are_converted_to_each_media_file(read_content, list_events, offset):
    events = [("lift", 2.5, 8.25, "a", "a"), ("pour", 48, 53, "a", "b"), ("lift", 60, 61, "b", "b")]
    aggregated = [
        f"{n},x,STATE,{s + offset},{e + offset},{e - s},{v}.mp4" for n, s, e, v, _ in events
    ]
    aggregated.append(f"peck,x,POINT,{offset + 9},{offset + 9},NA,a.mp4")
    rows = [f"{n},x,START,{s + offset},{v}.mp4" for n, s, _, v, _ in events]
    rows += [f"{n},x,STOP,{e + offset},{v}.mp4" for n, _, e, _, v in events]
    for text in (
        make_boris_table("Start (s),Stop (s),Duration (s)", aggregated, offset),
        make_boris_table("Time", rows, offset),
    ):
        annotations = read_content(text)
        assert list_events(annotations) == {
            "a.mp4": [(2.5, 8.25, "lift"), (48, 50, "pour")],
            "b.mp4": [(0, 3, "pour"), (10, 11, "lift")],
        }
        assert [(v.fps, v.duration, v.sentences) for v in annotations.values()] == [
            (30, 50, ()),
            (25, 40, ()),
        ]
        assert json.loads(json.dumps(annotations.interpretation))["changed"]
    with pytest.raises(InputError, match=r"line 2: is in 'b.mp4', but .* accumulate"):
        read_content(make_boris_table("Start (s),Stop (s)", ["lift,x,STATE,1,2,b.mp4"]))


def test_boris_7_cannot_be_converted_if_its_times_accumulate(read_content):
    header = "Observation id,Media file,Total length,Behavior,Behavior type,Start (s),Stop (s)\n"
    text = header + "o,a,90,x,STATE,2,8\no,b,90,x,STATE,52,58\n"
    with pytest.raises(InputError, match="may accumulate"):
        read_content(text)
    assert read_content(text, columns="observation=")["b"].seconds().tolist() == [[52, 58]]


def test_start_and_stop_rows_are_paired_by_subject_and_label(read_content, list_events):
    rows = ["3,hen,lift,START", "4,cock,lift,START", "5,hen,peck,POINT", "6,cock,lift,STOP"]
    header = "Time offset (s),1.0\n\nMedia file path,Time,Subject,Behavior,Status\n"
    text = header + "".join(f"a,{row}\n" for row in rows)
    assert list_events(read_content(text + "a,9,hen,lift,STOP")) == {
        "a": [(2, 8, "lift"), (3, 5, "lift")]
    }
    for last_row, message in [
        ("", "line 4: is a START without a STOP"),
        ("a,9,hen,lift,START", "line 4: is a START without a STOP"),
        ("a,9,hen,pour,STOP", "line 8: is a STOP without a START"),
    ]:
        with pytest.raises(InputError, match=message):
            read_content(text + last_row)


def make_eaf(tiers, origin=0):
    """Return an EAF document. Its first annotation has a dependent one on the tier "gloss"."""
    slots, body = [], ""
    for tier, events in tiers.items():
        body += f'<TIER TIER_ID="{tier}">'
        for start, end, value in events:
            n = len(slots)
            slots += [round(start * 1000) - origin, round(end * 1000) - origin]
            body += (
                f'<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="a{n}" TIME_SLOT_REF1="t{n}" '
                f'TIME_SLOT_REF2="t{n + 1}"><ANNOTATION_VALUE>{value}</ANNOTATION_VALUE>'
                "</ALIGNABLE_ANNOTATION></ANNOTATION>"
            )
        body += "</TIER>"
    order = "".join(
        f'<TIME_SLOT TIME_SLOT_ID="t{n}" TIME_VALUE="{t}"/>' for n, t in enumerate(slots)
    )
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n<ANNOTATION_DOCUMENT><HEADER>'
        '<MEDIA_DESCRIPTOR MEDIA_URL="file:///x/sound.wav" MIME_TYPE="audio/x-wav"/>'
        f'<MEDIA_DESCRIPTOR MEDIA_URL="file:///x/my day.mp4" MIME_TYPE="video/mp4" '
        f'TIME_ORIGIN="{origin}"/>'
        f"</HEADER><TIME_ORDER>{order}</TIME_ORDER>{body}"
        '<TIER TIER_ID="gloss" PARENT_REF="x"><ANNOTATION><REF_ANNOTATION ANNOTATION_ID="r" '
        'ANNOTATION_REF="a0"><ANNOTATION_VALUE>up it goes</ANNOTATION_VALUE></REF_ANNOTATION>'
        "</ANNOTATION></TIER></ANNOTATION_DOCUMENT>"
    )


def test_eaf(read_content, list_events):
    for tiers in {"actions": EVENTS}, {label: [(s, e, "")] for s, e, label in EVENTS}:
        annotations = read_content(make_eaf(tiers, origin=500), "a.eaf")
        assert list_events(annotations) == {"my day.mp4": EVENTS}
        assert annotations.interpretation["left_out"]["annotations of the tier 'gloss'"] == 1
    [video] = read_content(make_eaf(tiers), "a.eaf", columns="sentence=gloss").values()
    assert (video.sentences, video.seconds().tolist()) == (("up it goes",), [[2.5, 8.25]])
    with pytest.raises(InputError, match="DOCTYPE"):
        read_content("<!DOCTYPE x><ANNOTATION_DOCUMENT/>", "a.eaf")


def test_tiers_that_share_a_value_need_a_choice(read_content):
    text = make_eaf({"Ann": EVENTS, "Bo": EVENTS[:1]})
    with pytest.raises(InputError, match="'Ann' and 'Bo' both have 'lift'"):
        read_content(text)
    for choice, labels in (
        ("Bo", ["lift"]),
        ("tier", ["Ann", "Ann", "Bo"]),
        ("annotation", ["lift", "pour", "lift"]),
    ):
        assert list(read_content(text, columns=f"label={choice}")["my day.mp4"].labels) == labels


def format_times(start, end, formats, has_duration=True):
    writers = {"clock": "00:00:{:06.3f}".format, "s": str, "ms": lambda t: str(round(t * 1000))}
    return "\t".join(
        writers[f](t) for t in (start, end, end - start)[: 2 + has_duration] for f in formats
    )


@pytest.mark.parametrize("formats", [["clock", "s"], ["clock", "s", "ms"], ["s"], ["ms"]])
@pytest.mark.parametrize("has_duration", [True, False])
def test_elan_text_without_a_header(read_content, list_events, formats, has_duration):
    text = "".join(
        f"tier\t\t{format_times(s, e, formats, has_duration)}\t{v}\n" for s, e, v in EVENTS
    )
    assert list_events(read_content(text, "day.txt")) == {"day": EVENTS}
    media = '"#file:///x/b.mp4 -- offset: 0, duration: 00:00:50.000 / 50.000 / 50000"\n\n'
    assert list_events(read_content(media + text.replace("\t\t", "\t"))) == {"b.mp4": EVENTS}


def test_elan_text_with_a_column_for_each_tier(read_content, list_events):
    text = "Begin Time - msec\tEnd Time - msec\tDuration - msec\tleft\tright\n"
    text += "2500\t8250\t5750\tlift\t\n4000\t30750\t26750\t\tpour\n"
    assert list_events(read_content(text, "day.txt")) == {"day": EVENTS}


def make_task(url, *results, **data):
    return {"data": {"video": url, **data}, "annotations": [{"result": r} for r in results]}


VALUES = [
    {"ranges": [{"start": s * 4 + 1, "end": e * 4 + 1}], "timelinelabels": [n]}
    for s, e, n in EVENTS
]
REGIONS = [{"type": "timelinelabels", "value": value} for value in VALUES]


def test_label_studio(read_content, list_events):
    choice = {"type": "choices", "value": {"choices": ["x"]}}
    audio = [{"value": {"start": s, "end": e, "labels": [n]}} for s, e, n in EVENTS]
    tasks = [
        make_task("/data/upload/3/0a1b2c3d-a.mp4", [*REGIONS, choice], fps=4),
        make_task("/data/local-files/?d=x/b%20c.mp4", audio),
        make_task("https://example.org/empty.mp4?token=1", []),
        make_task("not-annotated.mp4"),
    ]
    annotations = read_content(tasks)
    assert list_events(annotations) == {"a.mp4": EVENTS, "x/b c.mp4": EVENTS, "empty.mp4": []}
    assert list(annotations.interpretation["left_out"].values()) == [1, 1, 1]
    minimal = [{"video": "a", "annotator": 1, "annotation_id": 1, "videoLabels": VALUES}]
    assert list_events(read_content(minimal, fps=4)) == {"a": EVENTS}
    with pytest.raises(InputError, match=r"frameRate.*--fps"):
        read_content(minimal)
    task = make_task("a", REGIONS[:1], REGIONS, fps=4)
    with pytest.raises(InputError, match="several annotations"):
        read_content([task])
    task["annotations"][0]["was_cancelled"] = True
    assert list_events(read_content([task])) == {"a": EVENTS}


@pytest.mark.parametrize("seed", range(5))
def test_per_frame_labels_give_back_their_frames(read_content, seed):
    rng = np.random.default_rng(seed)
    labels = np.repeat(rng.choice(["background", "sit down", "pour"], 12), rng.integers(2, 9, 12))
    rows = rng.permutation([f"a,{frame},{label}" for frame, label in enumerate(labels)])
    rows = sorted(rows, key=lambda row: int(row.split(",")[1])) if seed % 2 else rows
    for text in "\n".join(labels), "\n".join(["video,frame,label", *rows]):
        video, restored = read_content(text, "a.txt")["a"], np.full(len(labels), "background")
        for (first, last), label in zip(video.frames(), video.labels, strict=True):
            restored[first : last + 1] = label
        np.testing.assert_array_equal(restored, labels)
        starts = np.r_[True, labels[1:] != labels[:-1]] & (labels != "background")
        assert len(video.labels) == starts.sum()


def test_per_frame_table_of_one_video(read_content):
    rows = "0\tbackground\n1\tcut\n2\tcut\n"
    for text, columns in ("Frame\tPhase\n" + rows, None), (rows, "frame=1 label=2"):
        assert read_content(text, columns=columns)["a"].frames().tolist() == [[1, 2]]


def test_per_frame_zero_is_a_class_or_the_background(read_content):
    with pytest.raises(InputError, match="0=background"):
        read_content("0\n0\n0\n1\n1\n")
    assert read_content("0\n0\n0\n1\n1\n", label_map="0=background")["a"].frames().tolist() == [
        [3, 4]
    ]


@pytest.mark.parametrize(("name", "write"), [("a.srt", write_srt), ("a.vtt", write_webvtt)])
def test_our_subtitles_are_read_back(tmp_path, list_events, name, write):
    texts = ["if a < b and c > d", "{curly} <i>R&D</i>", "42", "from 00:00:01.000 to 00:00:02.000"]
    write(tmp_path / name, [Cue(n, n + 0.5, text) for n, text in enumerate(texts)])
    video = read_annotations(tmp_path / name)["a"]
    assert (list(video.sentences), video.labels) == (texts, ())
    events = [*EVENTS, (40, 41, "a label of many words")]
    write(tmp_path / name, [Cue(*event, score=0.9) for event in events])
    corrected = (tmp_path / name).read_text().replace("pour (0.90)", "pour")
    (tmp_path / name).write_text(corrected)
    assert list_events(read_annotations(tmp_path / name)) == {"a": events}
    write(tmp_path / name, [Cue(*event) for event in EVENTS])
    assert list_events(read_annotations(tmp_path / name)) == {"a": EVENTS}


def test_subtitle_lines(read_content):
    srt = "1\n00:00:01,000 --> 00:00:02,000\nthe answer is\n42\n\n2\n0:00:03,5 --> 0:00:04\nis\n42"
    assert read_content(srt, "a.srt")["a"].sentences == ("the answer is 42", "is 42")
    vtt = "WEBVTT\n\nNOTE from 00:01.000 to 00:09.500\n\n00:01.000 --> 00:02.000\ntalk (0.44)\nwalk"
    assert read_content(vtt, "a.vtt")["a"].labels == ("talk", "walk")
    with pytest.raises(InputError, match="line 7: is not a cue's times"):
        read_content(srt.replace("3,5 -->", "3,5 ->"), "a.srt")
