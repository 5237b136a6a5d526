"""Sweeps of DAPs runs, which are compared by average recall and, with labels, by mAP."""

import json
from typing import Any

from lasagne_daps.common.runs.sweep import Pipeline, Systems
from lasagne_daps.evaluation import compare_systems
from lasagne_daps.stages import evaluate_run, prepare_features, train
from lasagne_daps.stages.testing import read_run_results
from lasagne_daps.stages.training import FAMILY
from lasagne_daps.video_pipeline import VIDEO_FAMILY


def _compare_runs(systems: Systems) -> dict[str, dict[str, Any]]:
    baseline = next(iter(systems.values()))[0]
    protocol = json.loads((baseline.directory / "metrics.json").read_bytes())["protocol"]
    results = {name: list(map(read_run_results, runs)) for name, runs in systems.items()}
    all_results = [result for seeds in results.values() for result in seeds]
    return {
        task: compare_systems(
            {name: [result[task] for result in seeds] for name, seeds in results.items()},
            baseline.data.read_tests()[0],
            task=task,
            protocol=protocol,
            fps=baseline.data.fps,
            check=False,
        )
        for task in ("proposals", "detections")
        if all(task in result for result in all_results)
    }


PIPELINE = Pipeline(FAMILY, VIDEO_FAMILY, prepare_features, train, evaluate_run, _compare_runs)
run_sweep = PIPELINE.run_sweep
