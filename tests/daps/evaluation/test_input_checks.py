"""Input that would give a wrong score is rejected, and weak systems are still scored."""

import numpy as np
import pytest

from lasagne_daps.common.annotations import Annotations, Video
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.version import get_code_version
from lasagne_daps.evaluation import evaluate, format_table, validate_test_annotations
from lasagne_daps.evaluation.proposal_files import Proposals, VideoProposals, read_proposals

ACTIONS = {"kitchen": [[1.5, 9.25], [20, 31.5]], "garden": [[4.2, 12.8]]}
PROPOSALS = {"kitchen": [[1.4, 9], [22, 31], [50, 60.5]], "garden": [[4, 13]]}


def make_annotations(videos=ACTIONS, scale=1, **metadata):
    rows = (Video(n, {"seconds": np.array(s) * scale}, **metadata) for n, s in videos.items())
    return Annotations("a.json", rows)


def make_proposals(videos=PROPOSALS, scale=1, unit="seconds", fps=None):
    by_video = {
        n: VideoProposals(np.array(s) * scale, -np.arange(len(s)), fps) for n, s in videos.items()
    }
    return Proposals(by_video, unit)


@pytest.mark.parametrize("scale", [10, 25, 29.97, 60, 1000, 1 / 10, 1 / 30, 1 / 60, 1 / 1000])
@pytest.mark.parametrize("fps", [None, 30])
def test_wrong_unit_is_rejected_in_either_file(scale, fps):
    for files in (
        (make_proposals(scale=scale), make_annotations()),
        (make_proposals(), make_annotations(scale=scale)),
    ):
        with pytest.raises(InputError, match="different units"):
            evaluate(*files, fps=fps)
        assert evaluate(*files, fps=fps, check=False, draws=0)["ar_at"]["100"] < 0.1


def test_seconds_declared_as_frames_are_rejected():
    with pytest.raises(InputError, match="about 1/30 of"):
        evaluate(make_proposals(unit="frames"), make_annotations(), fps=30)


def test_known_duration_reveals_a_small_factor():
    with pytest.raises(InputError, match=r"the proposals: its times run to 2\.0 times"):
        evaluate(
            make_proposals({"kitchen": PROPOSALS["kitchen"]}, 2), make_annotations(duration=60.5)
        )


@pytest.mark.parametrize(
    "segments", [[[0, 600]], [[0, 2]], [[500, 508]], [[0.2, 0.4], [90, 90.2]], [[0, 0]]]
)
def test_weak_system_is_scored(segments):
    metrics = evaluate(
        make_proposals(dict.fromkeys(ACTIONS, segments)), make_annotations(duration=600)
    )
    assert metrics["ar_at"]["100"] == 0


@pytest.mark.parametrize("seed", range(40))
def test_content_independent_systems_are_never_rejected(seed):
    """The actions may all be early and the durations unknown, so the scales may differ."""
    rng = np.random.default_rng(seed)
    durations = {f"v{i}": rng.uniform(30, 300) for i in range(rng.choice([1, 2, 3, 10, 40]))}
    extent, count = rng.choice([0.02, 0.1, 0.2, 1]), rng.choice([1, 3, 8])

    def draw_segments(count, end):
        return np.sort(rng.uniform(0, end, (count, 2)))

    actions = {name: draw_segments(count, extent * end) for name, end in durations.items()}
    constant = draw_segments(1, 1)
    for make_segments in (
        lambda end: [[0, end]] * count,
        lambda end: [[0, 2]],
        lambda end: constant * end,
        lambda end: draw_segments(50, end),
        lambda end: rng.uniform(0, end, (50, 1)) + np.array([0, 4]),
    ):
        proposals = {name: make_segments(end) for name, end in durations.items()}
        assert evaluate(make_proposals(proposals), make_annotations(actions), draws=0)["n_videos"]


def test_different_scales_without_evidence_of_a_unit_give_a_note():
    metrics = evaluate(make_proposals({name: [[500, 600]] for name in ACTIONS}), make_annotations())
    assert "the last predicted time is 33 times the last annotated" in format_table(metrics)


def test_real_proposals_in_another_unit_are_rejected(shared):
    directory = shared / "evaluation"
    proposals = read_proposals(directory / "results/thumos14/turn_c3d_scnn_det.csv")
    videos = {name: video.select_top().segments for name, video in proposals.videos.items()}
    for scale in 1, 1 / 900:
        with pytest.raises(InputError, match="different units"):
            evaluate(
                make_proposals(videos, scale),
                directory / "annotations/thumos14/gtad_thumos_gt.json",
                fps=30,
            )


def test_swapped_starts_and_ends_are_rejected_in_either_file():
    def swap_columns(videos):
        return {name: np.fliplr(segments) for name, segments in videos.items()}

    for files in (
        (make_proposals(swap_columns(PROPOSALS)), make_annotations()),
        (make_proposals(), make_annotations(swap_columns(ACTIONS))),
    ):
        with pytest.raises(InputError, match="end before they start"):
            evaluate(*files)


def test_swapped_files_are_rejected(tmp_path):
    (tmp_path / "annotations.csv").write_text("video,start,end\na,1.5,9\n")
    (tmp_path / "proposals.csv").write_text("video,start,end,score\na,1.5,9,0.9\na,11,19,0.8\n")
    files = tmp_path / "annotations.csv", tmp_path / "proposals.csv"
    with pytest.raises(InputError, match=r"proposals\.csv: has scores, .* swap the two files"):
        evaluate(*files, fps=30)
    assert evaluate(*files, fps=30, check=False)["n_annotations"] == 2


def test_annotation_frames_at_another_rate_are_converted(tmp_path):
    rows = (f"{n},{a},{b},{a * 60:.0f},{b * 60:.0f}" for n, s in ACTIONS.items() for a, b in s)
    table = tmp_path / "a.csv"
    table.write_text("\n".join(["video,t-init,t-end,f-init,f-end", *rows]))
    expected = evaluate(make_proposals(), make_annotations(), fps=30)["ar_at"]
    assert evaluate(make_proposals(), table, fps=30)["ar_at"] == expected
    frames = {name: np.round(np.array(rows) * 30) for name, rows in PROPOSALS.items()}
    assert evaluate(make_proposals(frames, unit="frames", fps=30), table)["ar_at"] == expected
    assert evaluate(make_proposals(frames, unit="frames"), table, fps=30)["ar_at"] == expected


def test_arrays_and_dictionaries_score_like_files():
    rows = {name: np.column_stack([s, -np.arange(len(s))]) for name, s in PROPOSALS.items()}
    assert evaluate(rows, ACTIONS) == evaluate(make_proposals(), make_annotations())
    for arguments in (np.zeros((3, 3)), ACTIONS), (rows, None), (rows, 7):
        with pytest.raises(InputError, match="is of type"):
            evaluate(*arguments)


def test_video_proposals_are_interpreted_as_frames():
    proposals = {"a": VideoProposals(np.array([[3, 24]]), np.ones(1))}
    assert evaluate(proposals, {"a": [[1, 8]]}, fps=3)["ar_at"]["100"] == 1
    with pytest.raises(InputError, match="--fps"):
        evaluate(proposals, {"a": [[1, 8]]})


@pytest.mark.parametrize("fps", [None, 30])
def test_annotated_frames_are_at_the_fps_option_or_else_at_the_results_rate(fps):
    proposals = make_proposals(ACTIONS, 60, "frames", fps=60)
    frames = (Video(n, {"frames": np.array(s) * (fps or 60)}) for n, s in ACTIONS.items())
    for annotations in Annotations("a.csv", frames), make_annotations():
        assert evaluate(proposals, annotations, fps=fps)["ar_at"]["100"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fps": 30, "max_proposals": 10}, "--max-proposals has no effect"),
        ({"count_missing": False, "protocol": "activitynet"}, "--drop-missing has no effect"),
        ({"ambiguous": False}, "no Ambiguous row"),
        ({"fps": float("nan")}, "--fps is nan"),
        ({"fps": "30"}, "--fps is '30'"),
        ({"max_proposals": -1}, "whole number above 0"),
        ({"draws": -1}, "draws is -1"),
        ({"seed": -1}, "seed is -1"),
        ({"ambiguous": "no"}, "True or False"),
        ({"protocol": ["thumos"]}, "protocol: is of type list"),
    ],
)
def test_invalid_or_ineffective_option_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        evaluate(make_proposals(), make_annotations(), **options)


def test_annotations_can_be_validated_before_training():
    in_frames = Annotations("a.csv", [Video("a", {"frames": np.array([[30, 90]])})])
    validate_test_annotations(in_frames, "activitynet", fps=30)
    with pytest.raises(InputError, match="--fps"):
        validate_test_annotations(in_frames, "activitynet")
    with pytest.raises(InputError, match="no action to score"):
        validate_test_annotations(make_annotations({"idle": np.empty((0, 2))}))


def test_single_video_has_no_interval():
    assert "interval" in format_table(evaluate(make_proposals(), make_annotations()))
    assert "interval" not in format_table(evaluate(make_proposals(), {"garden": ACTIONS["garden"]}))


def test_metrics_record_the_code_version():
    metrics = evaluate(make_proposals(), make_annotations())
    assert (
        metrics["code_version"] == get_code_version() and get_code_version() in metrics["signature"]
    )
