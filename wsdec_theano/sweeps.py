"""Sweeps of WS-DEC runs, which are compared by their captions and localizations."""

from functools import partial
from typing import Any

from lasagne_daps.common.runs.feature_cache import cache_training_features
from lasagne_daps.common.runs.sweep import Pipeline, Systems
from wsdec_theano.recipes import FRAMES_PER_STEP
from wsdec_theano.scoring import compare_systems
from wsdec_theano.stages import FAMILY, evaluate_run, train
from wsdec_theano.video_pipeline import VIDEO_FAMILY


def _compare_runs(systems: Systems) -> dict[str, dict[str, Any]]:
    baseline = next(iter(systems.values()))[0]
    references = baseline.data.read_tests()

    def compare_task(task: str, **options: Any) -> dict[str, Any]:
        files = {k: [run.directory / f"{task}.json" for run in runs] for k, runs in systems.items()}
        return compare_systems(files, task=task, check=False, **options)

    version = baseline.scoring_options.get("evaluator_version")
    return {
        "captions": compare_task("captions", references=references, version=version),
        "localization": compare_task("localization", references=references[:1]),
    }


_prepare_features = partial(cache_training_features, spacing=FRAMES_PER_STEP)
PIPELINE = Pipeline(FAMILY, VIDEO_FAMILY, _prepare_features, train, evaluate_run, _compare_runs)
run_sweep = PIPELINE.run_sweep
