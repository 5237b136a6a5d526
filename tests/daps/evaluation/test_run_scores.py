"""A run's scores are those that `daps eval` gives for its files."""

import json

import lasagne_daps as daps
from tests.helpers.datasets import DAPS_OVERRIDES


def test_run_scores_equal_those_of_its_result_files(data, tmp_path):
    for path in data.train, data.test:
        videos = json.loads(path.read_text())
        for video in videos.values():
            del video["sentences"]
            video["labels"] = ["A", "A-", "a"]
        path.write_text(json.dumps(videos))
    run = daps.open_run(data, overrides=DAPS_OVERRIDES, folder=tmp_path / "run")
    metrics = daps.evaluate_run(run)
    for name in "proposals.csv", "proposals.json":
        assert daps.evaluate(run.directory / name, data.test)["ar_at"] == metrics["ar_at"]
    expected = daps.evaluate_detections(run.directory / "detections.json", data.test)
    assert metrics["ap"] == expected["ap"] and metrics["average_mAP"] > 0
    assert list(metrics["classes"]) == ["A", "A-", "a"] and metrics["n_actions"] == 6
    assert "Annotated \\ detected" in daps.format_table(metrics)
