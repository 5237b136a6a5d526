"""Reading annotations: text variants, error messages, units and subsets."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lasagne_daps.common.errors import InputError

CLEAN = "video,start,end\n007,1.5,12.25\n007,68.04,3723.5\nb,0,4\n"
SECONDS = {"007": [[1.5, 12.25], [68.04, 3723.5]], "b": [[0, 4]]}
VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "  ").replace("\n", " \n"),
    "pipes": CLEAN.replace(",", " | "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'video,start,end\n007,"1,5","12,25"\n007,"68,04","3723,5"\nb,0,4',
    "BOM": "\ufeff" + CLEAN,
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "letter case": CLEAN.replace("video,start,end", "Video Name,START (s),End [sec]"),
    "column order": "end,notes,video,start\n12.25,x,007,1.5\n3723.5,,007,68.04\n4,y,b,0\n",
    "spaces after commas": CLEAN.replace(",", ", "),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "title": "Video start and end times\nMade by Ann, 2024\n\n" + CLEAN,
    "joined files": CLEAN.replace("b,", "video,start,end\nb,"),
    "clock": "video,start,end\n007,0:00:01.5,00:12.25\n007,1:08.04,1:02:03.5\nb,0:00,0:04\n",
    "Charades-STA": "007 1.5 12.25##a.\r\n\r\n007 68.04 3723.5##b, c\r\nb 0 4##d",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant_matches_the_clean_table(read_content, variant):
    assert {n: v.seconds().tolist() for n, v in read_content(VARIANTS[variant]).items()} == SECONDS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no line names the columns"),
        ("a,1.5,2\n", "add a header"),
        ("video,start,end\n", "contains no videos"),
        ("video,start,end\na,10,20\n", "--unit seconds or --unit frames"),
        ("video,start,end\na,1,5,2,5\n", "line 2: has 5 cell"),
        ("video,start,end\n\na,1.5,soon\n", "line 3: end 'soon' is not a plain number"),
        (CLEAN + "Total,69.54,3739.75\n", "line 5: 'Total' looks like a summary row"),
        ('video,start,end\na,1.5,"1,020.5"\n', "thousands separators"),
        ("video name start end\na 1.5 2\n", "has 3 cell"),
        ("video,start,end\na,1.5,nan\n", "line 2: end 'nan'"),
        ("video,start,end\na,1.5,0:00:01:12\n", "line 2"),
        ("video,start,end\na,1.5,\n", "line 2: has only one"),
        ("video,start,end\na,1.5,2\n,3,4\n", "line 3: has no video name"),
        ('video,start,end\na,1.5,"1,200"\n', "thousands"),
        ("video;f-init;f-end\na;10;1.200\n", "thousands"),
        ("video;start;end\na;10;1.200\na;5;900\n", "thousands"),
        ("video,f-init,f-end\na,0:10,0:20\n", "column of frames"),
        ("video,t-init,f-end\na,1,2\n", "in one unit"),
        ("video,start,begin,end\na,1,2,3\n", "could be in the column 'start' or 'begin'"),
        ("video,start,end,fps\na,1.5,2,25\na,3,4,30\n", "line 2: fps is 25, and 30 in another"),
        ('video,start,end,sentence\na,1.5,2,"open\nb,1,2,x\n', "line 2: is not CSV"),
        ("video,start,end,sentence\na,1.5,2,x\na,,,y\n", "line 3: is missing a start"),
        ("video,sentence\na,café\n".encode("cp1252"), "line 2: is not UTF-8"),
        ("a 1 2##x\na 1##y\n", "line 2"),
        ({"results": {"a": []}}, "contains results, not annotations"),
        ({"a": {"timestamps": [[1, 2]], "sentences": ["x", "y"]}}, "2 sentences and 1 timestamps"),
        ({"a": {"timestamps": [[1, None]]}}, "video 'a'.*only one of start and end"),
        (
            {"database": {"a": {"annotations": [{"label": "x"}]}}},
            "video 'a'.*'label', and is missing a start",
        ),
    ],
)
def test_invalid_input_raises_a_one_line_error(read_content, text, message):
    with pytest.raises(InputError, match=message) as exc_info:
        read_content(text)
    assert "a.csv" in str(exc_info.value)
    assert "\n" not in str(exc_info.value)


def test_units_and_frame_rates(read_content):
    integer_times = "video,start,end\na,10,50\n"
    in_frames, in_seconds = (
        read_content(integer_times, unit="frames")["a"],
        read_content(integer_times, unit="seconds")["a"],
    )
    assert in_frames.frames().tolist() == in_seconds.seconds().tolist() == [[10, 50]]
    assert in_frames.seconds(25).tolist() == [[0.4, 2]]
    assert in_seconds.frames(29.97).tolist() == [[300, 1498]]
    assert read_content(integer_times, unit="seconds", fps=10)["a"].frames(25).tolist() == [
        [100, 500]
    ]
    assert read_content("video,t-init,t-end,fps\na,1,2,30\n", fps=10)["a"].frames().tolist() == [
        [30, 60]
    ]
    assert read_content("video f-init n-frames\na 5 10\n")["a"].frames().tolist() == [[5, 14]]
    for convert_segments in (in_frames.seconds, in_seconds.frames):
        with pytest.raises(InputError, match=r"a\.csv, video 'a'.*--fps"):
            convert_segments()
    with pytest.raises(InputError, match="--unit frames cannot apply"):
        read_content(CLEAN, unit="frames")


def test_sentences_and_videos_without_actions(read_content):
    videos = read_content('video,start,end,sentence\na,1.5,2," He\xa0""runs"",\nfast"\nb,,,\n')
    assert videos["a"].sentences == ('He "runs",\nfast',)
    assert (videos["b"].frames().shape, videos["b"].sentences) == ((0, 2), ())


@pytest.mark.parametrize(
    "text",
    [
        "video,sentence\na,x\na,y\n",
        "video,start,end,sentence\na,,,x\na,,,y\n",
        {"a": {"duration": 9, "sentences": ["x", " y"]}},
    ],
)
def test_sentences_without_times(read_content, text):
    video = read_content(text)["a"]
    assert (video.timed, video.sentences) == (False, ("x", "y"))
    with pytest.raises(InputError, match="no start and end"):
        video.seconds()


def make_database(annotated, unannotated=()):
    entries = {s: {"subset": s, "annotations": [{"segment": [1, 2]}]} for s in annotated}
    return {"database": entries | {s: {"subset": s, "annotations": []} for s in unannotated}}


@pytest.mark.parametrize(
    ("train", "test", "unannotated"),
    [("training", "validation", ["testing"]), ("Validation", "Test", []), ("train", "test", [])],
)
def test_conventional_subsets(read_content, train, test, unannotated):
    document = make_database([train, test], unannotated)
    assert list(read_content(document, prefer="train")) == [train]
    assert list(read_content(document, prefer="test")) == [test]
    assert list(read_content(document, prefer="test", subset=train.upper())) == [train]


@pytest.mark.parametrize(
    ("document", "options"),
    [
        (make_database(["train", "test"]), {}),
        (make_database(["train", "val", "test"]), {"prefer": "test"}),
        (make_database(["training"], ["testing"]), {"prefer": "test"}),
        (make_database(["train"]), {"subset": "test"}),
    ],
)
def test_ambiguous_subset_is_rejected(read_content, document, options):
    with pytest.raises(InputError, match="--subset"):
        read_content(document, **options)


KEYS = ["database", "annotations", "segment", "timestamps", "sentences", "duration", "subset", "a"]
VALUES = st.recursive(
    st.none() | st.floats() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=8,
)
ENTRIES = st.dictionaries(st.sampled_from(KEYS), VALUES).map(lambda entry: {"v": entry})
TABLES = st.tuples(st.sampled_from(list(VARIANTS.values())[:6]), st.text(',;"\n\r\0 .:-1ea#'))


def test_any_input_is_read_or_rejected(read_content):
    @given(VALUES | ENTRIES | TABLES.map("".join) | st.binary())
    def check_content(content):
        try:
            videos = read_content(content)
        except InputError as error:
            assert "\n" not in str(error)
        else:
            assert all(np.isfinite(v.seconds(25)).all() for v in videos.values() if v.timed)

    check_content()
