"""The error analysis against plain loops over DETAD's definitions, and the bootstrap of mAP."""

import json
from collections import Counter, defaultdict

import numpy as np
import pytest

from lasagne_daps.cli.main import main
from lasagne_daps.common.errors import InputError
from lasagne_daps.evaluation import analyze_detections, compare_systems, evaluate_detections

TIOUS = (0.3, 0.4, 0.5, 0.6, 0.7)


def compute_overlap(a, b):
    intersection = max(0, min(a[1], b[1]) - max(a[0], b[0]))
    return intersection / ((a[1] - a[0]) + (b[1] - b[0]) - intersection)


def compute_reference_ap(hits, n_annotations):
    best, total, n_hits = 0, 0, sum(hits)
    for rank in range(len(hits), 0, -1):
        best = max(best, n_hits / rank)
        total += best * hits[rank - 1]
        n_hits -= hits[rank - 1]
    return total / n_annotations


def analyze_reference(results, database):
    """Return the counts by (key, ..., threshold index), and the mAP gain of each error type."""
    actions = {
        name: [(*map(float, x["segment"]), x["label"]) for x in video["annotations"]]
        for name, video in database.items()
    }
    sizes = Counter(action[2] for video in actions.values() for action in video)
    ranked = []
    for name, entries in results.items():
        for x in entries:
            overlaps = [
                (compute_overlap(x["segment"], a), i) for i, a in enumerate(actions.get(name, []))
            ]
            ranked.append((-x["score"], name, x["label"], [o for o in overlaps if o[0] > 0]))
    ranked.sort(key=lambda row: row[0])
    counts, gains = Counter(), Counter()
    for t, threshold in enumerate(TIOUS):
        matched, confident, outcomes, n_hits = set(), set(), defaultdict(list), Counter()
        for _, name, label, overlaps in ranked:
            free = [
                (o, i)
                for o, i in overlaps
                if actions[name][i][2] == label and (name, i) not in matched
            ]
            top, index = max(overlaps, key=lambda o: o[0], default=(0, None))
            if free and max(free)[0] >= threshold:
                outcome = "true_positive"
                matched.add((name, max(free)[1]))
                n_hits[label] += 1
                scaled = n_hits[label] / sizes[label] * (sizes.total() / len(sizes))
                if scaled / (scaled + len(outcomes[label]) + 1 - n_hits[label]) > 0.05:
                    confident.add((name, max(free)[1]))
            elif top < 0.1:
                outcome = "background"
            elif actions[name][index][2] == label:
                outcome = "duplicate" if top >= threshold else "localization"
            else:
                outcome = "wrong_label" if top >= threshold else "confusion"
            counts["counts", outcome, t] += 1
            counts["top_counts", outcome, t] += len(outcomes[label]) < sizes[label]
            outcomes[label].append(outcome)
        for removed in "duplicate", "wrong_label", "localization", "confusion", "background":
            for label, size in sizes.items():
                for sign, excluded in (1, removed), (-1, None):
                    hits = [x == "true_positive" for x in outcomes[label] if x != excluded]
                    gains[removed] += sign * compute_reference_ap(hits, size) / len(sizes) / 5
        for name, video in actions.items():
            for i, (start, end, label) in enumerate(video):
                ranges = {3: "0 to 3 s", 6: "3 to 6 s", 12: "6 to 12 s", 18: "12 to 18 s"}
                length = next((v for k, v in ranges.items() if end - start <= k), "over 18 s")
                for group in label, length:
                    counts["unmatched", group, t] += (name, i) not in matched
                    counts["missed", group, t] += (name, i) not in confident
    return +counts, gains


def assert_matches_reference(results, database):
    analysis = analyze_detections({"results": results}, {"database": database})
    groups = analysis["outcomes"] | analysis["misses_by_length"] | analysis["misses_by_class"]
    actual = {
        (key, name, t): count
        for name, group in groups.items()
        for key in group.keys() & {"counts", "top_counts", "missed", "unmatched"}
        for t, count in enumerate(group[key])
        if count
    }
    counts, gains = analyze_reference(results, database)
    assert actual == counts
    for name, gain in gains.items():
        assert 0 < gain == pytest.approx(analysis["outcomes"][name]["average_mAP_gain"], abs=1e-12)
    return analysis


def draw_entries(rng, count):
    starts, lengths = rng.integers(100, size=count).tolist(), rng.integers(1, 25, count).tolist()
    return [
        {"segment": [a, a + n], "label": str(rng.choice(["x", "y", "z"])), "score": rng.random()}
        for a, n in zip(starts, lengths, strict=True)
    ]


def draw_dataset(rng, n_detections):
    results = {name: draw_entries(rng, n_detections) for name in ("a", "b", "c", "unannotated")}
    database = {
        name: {
            "annotations": [{k: x[k] for k in ("segment", "label")} for x in draw_entries(rng, 6)]
        }
        for name in ("a", "b", "c", "missed")
    }
    return results, database


@pytest.mark.parametrize("seed", range(3))
def test_analysis_matches_a_reference_loop(seed):
    analysis = assert_matches_reference(*draw_dataset(np.random.default_rng(seed), 150))
    assert any(x["missed"] != x["unmatched"] for x in analysis["misses_by_class"].values())


def test_analysis_of_real_detections_matches_a_reference_loop(shared):
    directory = shared / "evaluation"
    results = json.loads((directory / "results/thumos14/rc3d_detections.json").read_text())
    database = json.loads((directory / "annotations/thumos14/gtad_thumos_gt.json").read_text())
    videos = {name: v for name, v in database["database"].items() if v["subset"] == "test"}
    assert assert_matches_reference(results["results"], videos)["n_detections"] == 12_000


def test_analyze_writes_a_page_in_which_labels_stay_text(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("video,start,end,label\na,1.5,4,<script>\na,9,19,sit\n")
    (tmp_path / "d.csv").write_text(
        "video,start,end,label,score\na,1.5,4,<script>,0.5\na,30,39,<script>,0.9\n"
    )
    command = ["analyze", "--detections", "d.csv", "--annotations", "a.csv", "--json", "m.json"]
    assert main([*command, "--out", "report.pdf"]) == 1 and not (tmp_path / "m.json").exists()
    assert main([*command, "--out", "report.html"]) == 0
    rows = list(map(str.split, capsys.readouterr().out.splitlines()))
    assert ["Background", "50.00", "100.00", "25.00"] in rows
    assert ["sit", "1", "100.00", "100.00"] in rows
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page and '100.0%">25.00<' in page
    assert json.loads((tmp_path / "m.json").read_text())["average_mAP"] == 0.25


def test_lengths_need_a_frame_rate():
    with pytest.raises(InputError, match="--fps"):
        analyze_detections({"a": [[30, 90, 1]]}, {"a": [[30, 90]]}, unit="frames")


def test_map_intervals_equal_those_of_rescoring_each_resample():
    rng = np.random.default_rng(0)
    (baseline, database), (other, _) = draw_dataset(rng, 30), draw_dataset(rng, 60)
    systems = {"A": {"results": baseline}, "B": {"results": other}}
    comparison = compare_systems(
        systems, {"database": database}, task="detections", draws=20, seed=3, by="class"
    )

    def score_videos(results, names):
        copies = {f"copy{i}": results.get(name, []) for i, name in enumerate(names)}
        annotations = {f"copy{i}": database[name] for i, name in enumerate(names)}
        copies["unannotated"] = results["unannotated"]
        return evaluate_detections({"results": copies}, {"database": annotations}, check=False)

    rng, names = np.random.default_rng(3), np.array(sorted(database))
    resamples = [names[rng.integers(4, size=4)] for _ in range(20)]
    a, b = (
        np.array([score_videos(results, sample)["average_mAP"] for sample in resamples])
        for results in (baseline, other)
    )
    metrics, scores = score_videos(other, names), comparison["tables"]["all"]["scores"]["B"]
    assert scores["mAP@0.5"]["mean"] == metrics["mAP"][2] > 0
    assert scores["Average mAP"]["interval"] == pytest.approx(np.percentile(b, [2.5, 97.5]))
    assert scores["Average mAP"]["difference_interval"] == pytest.approx(
        np.percentile(b - a, [2.5, 97.5])
    )
    by_class = comparison["groups"]["class"]["rows"]["x"]["scores"]["B"]["mean"]
    assert by_class == pytest.approx(np.mean(metrics["ap"]["x"]))


def test_compare_scores_the_detections_of_files_and_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("video,start,end,label\na,1.5,4,run\nb,9,19,sit\n")
    (tmp_path / "d.csv").write_text("video,start,end,label,score\na,5.5,7,run,1\nb,1,2,sit,1\n")
    (tmp_path / "run").mkdir()
    (tmp_path / "run/run.json").write_text("{}")
    results = {"a": [{"segment": [1.5, 4], "label": "run", "score": 1}]}
    results["b"] = [{"segment": [9, 14.5], "label": "sit", "score": 1}]
    (tmp_path / "run/detections.json").write_text(json.dumps({"results": results}))
    command = ["compare", "--detections", "d.csv", "run", "--annotations", "a.csv"]
    assert main([*command, "--out", "table.md"]) == 0
    rows = list(map(str.split, capsys.readouterr().out.splitlines()))
    assert ["run", "100.00", "100.00", "100.00", "50.00", "50.00", "80.00"] in rows
    assert ["run", "Average", "mAP", "+80.00", "+60.00", "to", "+100.00", "0.002"] in rows
    assert "eval\\_detection.py" in (tmp_path / "table.md").read_text()
    for option in ["--by", "length"], ["--drop-missing"]:
        assert main(command + option) == 1 and option[0] in capsys.readouterr().err
