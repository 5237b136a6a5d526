"""The planned runs, their budgets, and the data that the controls are chosen on."""

import csv
from dataclasses import asdict, replace
from types import SimpleNamespace

import numpy as np
import pytest

import lasagne_daps as daps
import wsdec_theano as wsdec
from lasagne_daps.audit import plan
from lasagne_daps.audit.budget import AUTHORS_STEPS, STEP_TOLERANCE, has_converged
from lasagne_daps.audit.daps import class_split, speed, steps
from lasagne_daps.audit.execution import group_by_model
from lasagne_daps.audit.runner import STUDIES
from lasagne_daps.audit.trials import AuditOptions, open_audit_run, plan_trials
from lasagne_daps.audit.wsdec.controls import BEST_CONSTANT, make_controls
from lasagne_daps.common.annotations import Annotations, Video
from wsdec_theano.schedule import ANCHOR, Schedule, get_epoch_cycle
from wsdec_theano.submissions import Submission

# The settings that only set a budget, and so are no departure.
BUDGET_SETTINGS = {"daps": ("batch", "training_stride", "least_batches"), "wsdec": ("patience",)}


def write_labeled_dataset(directory, stride=16, fps=32, columns=("f-init", "f-end"), scale=1):
    """Write 12 videos of two classes. The files' times are `scale` times the source frames."""
    rng = np.random.default_rng(0)
    with daps.write_features(directory / "features.hdf5", stride=stride) as writer:
        for index in range(12):
            writer.add(f"clip{index}", [rng.standard_normal((200, 3))], fps=fps)
    for split, indices in {"train": range(8), "test": range(8, 12)}.items():
        with (directory / f"{split}.csv").open("w", newline="") as file:
            csv.writer(file).writerow(["video", *columns, "label"])
            for index, start in np.ndindex(12, 160):
                if index in indices and start % 40 == 20:
                    bounds = np.array([start, start + rng.integers(6, 20)]) * stride * scale
                    csv.writer(file).writerow([f"clip{index}", *bounds, "ab"[index % 2]])
    files = {name: directory / f"{name}.csv" for name in ("train", "test")}
    return daps.Dataset(features=directory / "features.hdf5", **files)


def plan_audit(model_type, dataset, directory, **options):
    study, options = STUDIES[model_type], AuditOptions(dataset, directory, **options)
    run = open_audit_run(study.PACKAGE, options)
    inputs = run.validate_inputs(run, True)
    with inputs.features:
        return plan_trials(study, options, inputs)[0]


@pytest.fixture(autouse=True)
def prepare_planning(tmp_path, monkeypatch):
    monkeypatch.setattr("wsdec_theano.stages.require_java", lambda: None)  # Nothing is trained.
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("package", [daps, wsdec])
def test_the_departures_add_up_to_the_released_recipe(package):
    model_type, recipes = "daps" if package is daps else "wsdec", package.RECIPES
    variants = [v for v in plan.list_variants(model_type, recipes) if v.section == "departures"]
    budget = {name: getattr(recipes["released"], name) for name in BUDGET_SETTINGS[model_type]}
    combined = recipes["paper"].override(" ".join(v.overrides for v in variants))
    assert asdict(combined.override(budget)) == asdict(recipes["released"])
    for variant in variants:
        names = package.Settings.parse_overrides(variant.overrides)
        assert len([k for k in names if not k.endswith(("_rate", "cut_fractions"))]) <= 1
        assert "the paper" not in variant.note


@pytest.mark.parametrize("model_type", STUDIES)
def test_no_comparison_is_in_two_tables(model_type):
    variants = plan.list_variants(model_type, STUDIES[model_type].PACKAGE.RECIPES)
    paper = STUDIES[model_type].PACKAGE.RECIPES["paper"]
    settings = [paper.override(variant.overrides) for variant in variants if variant.overrides]
    assert len(set(settings)) == len(settings)


def test_the_baselines_are_the_authors():
    regression, anchors, pretrained = map(wsdec.Settings().override, plan.BASELINES.values())
    assert (regression.localizer, ANCHOR in get_epoch_cycle(regression)) == ("regression", False)
    assert (anchors.localizer, anchors.max_refinement, anchors.L_s > 0) == ("attention", 0, True)
    assert (pretrained.learning_rate, pretrained.rounds) == (0, 0)


def test_daps_departures_have_the_steps_of_their_baseline(tmp_path, monkeypatch):
    choices = [choice for choice in plan.RELEASED_CHOICES["daps"] if "windows" in choice[0]]
    monkeypatch.setitem(plan.RELEASED_CHOICES, "daps", choices)
    options = {
        "overrides": {"batch": "16", "K": "4"},
        "skip": ["experiments", "ablations", "seeds"],
    }
    trials = plan_audit("daps", write_labeled_dataset(tmp_path), tmp_path, **options)
    paper, balanced = (trial.run for trial in trials if trial.variant.section == "departures")
    unmatched = replace(balanced, settings=paper.settings.override("training_windows=balanced"))
    expected, actual, without_budget = (
        sum(steps.count_epoch_steps(run, 5)) for run in (paper, balanced, unmatched)
    )
    assert actual == pytest.approx(expected, rel=STEP_TOLERANCE)
    assert without_budget > 2 * expected


def test_wsdec_departures_do_not_stop_early(data, tmp_path):
    trials = plan_audit("wsdec", data, tmp_path, skip=["experiments", "ablations", "seeds"])
    settings = [trial.run.settings for trial in trials if trial.variant.section == "departures"]
    assert {(s.patience, s.pretrain_steps, s.steps) for s in settings} == {(0, 2780, 1458)}


def test_the_authors_budget_applies_to_the_runs_that_are_not_small(data, tmp_path):
    options = {"skip": ["departures", "ablations", "released", "tuned", "supervised", "seeds"]}
    options |= {"authors_budget": True, "small": ["encoder"]}
    paper = plan_audit("daps", data, tmp_path, overrides={"K": "4", "batch": "2"}, **options)[0].run
    assert paper.settings.epochs * min(steps.count_epoch_steps(paper, 1)) >= 4700

    trials = plan_audit("wsdec", data, tmp_path, **options)
    assert {trial.variant.section for trial in trials if trial.scaled_down} == {"encoder"}
    # Merging and the baselines' table reuse the paper recipe's model.
    assert len(group_by_model(trials)) == 1 + 2 + len(plan.BASELINES)
    settings = trials[0].run.settings
    schedule = Schedule(settings, 8)  # Each epoch is one step.
    epochs = schedule.count_pretraining_epochs([]), schedule.count_epochs(settings.epochs, [])
    assert epochs == tuple(AUTHORS_STEPS["wsdec"].values())


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        ([5, 3, 2, 1.91], True),
        ([5, 3, 2, 1.89], False),
        ([5, 2, 3, 4], True),
        ([2, 2, 2], False),
        ([5, 4, 3, 2, 2, 2, 1, 2], False),
        ([-0.2, -0.3, -0.4, -0.405], True),
    ],
)
def test_convergence_is_a_small_improvement_in_the_last_quarter(losses, expected):
    assert has_converged(losses) == expected


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        ({}, {}),
        ({"stride": 1, "fps": 1}, {}),
        ({"stride": 8, "fps": 15, "columns": ("t-init", "t-end"), "scale": 1 / 15}, {}),
        ({"stride": 8, "fps": None}, {"fps": 15}),
        (
            {"columns": ("a", "b"), "scale": 1000 / 32},
            {"unit": "milliseconds", "columns": "start=a end=b"},
        ),
    ],
    ids=["standard", "rescaled stride", "seconds", "--fps", "reading options"],
)
def test_the_class_split_keeps_the_times_of_the_seen_videos(tmp_path, layout, options):
    def read_frames(dataset):
        run = daps.open_run(dataset, overrides="K=4")
        inputs = run.validate_inputs(run, True)
        inputs.features.close()
        return inputs, {k: video.frames().tolist() for k, video in inputs.training.videos.items()}

    dataset = replace(write_labeled_dataset(tmp_path, **layout), **options)
    inputs, frames = read_frames(dataset)
    _, actual = read_frames(class_split.write_seen_class_dataset(dataset, inputs, tmp_path))
    assert actual == {f"clip{index}": frames[f"clip{index}"] for index in (0, 2, 4, 6)}


def test_the_best_constant_segment_is_chosen_on_the_training_videos():
    def make_video(name, times):
        return Video(name, {"seconds": np.array(times)}, 10, sentences=("a",) * len(times))

    training = [make_video("a", [[2, 6], [2, 6]]), make_video("b", [[9, 10]])]
    test, captions = Annotations("test", [make_video("c", [[7, 9]])]), Submission({"c": []}, False)
    (event,) = make_controls(training, test, captions, 0)[BEST_CONSTANT].localization.videos["c"]
    assert (event.start, event.end) == (2, 6)
    untimed = [replace(video, bounds={}) for video in training]
    assert BEST_CONSTANT not in make_controls(untimed, test, captions, 0)


@pytest.mark.cpu
@pytest.mark.parametrize(("wall", "cpu"), [(8, 2), (2, 8)], ids=["busy machine", "four cores"])
def test_throughput_does_not_count_the_time_of_other_processes(monkeypatch, wall, cpu):
    clocks = {"perf_counter": iter([0, wall]).__next__, "process_time": iter([0, cpu]).__next__}
    monkeypatch.setattr(speed, "time", SimpleNamespace(**clocks))
    assert speed.measure_seconds(lambda: None) == 2
