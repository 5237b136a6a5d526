"""WS-DEC's runs and commands."""

import json
from functools import partial

import numpy as np
import pytest

import lasagne_daps as daps
import wsdec_theano as wsdec
from lasagne_daps.cli.main import main as daps_main
from tests.helpers import datasets
from tests.helpers.datasets import capture_error
from wsdec_theano.cli.main import main
from wsdec_theano.model.batches import pack_sequences, read_videos
from wsdec_theano.model.localizer import ANCHORS
from wsdec_theano.training.algorithm1 import BatchTargets
from wsdec_theano.training.anchor_widths import fit_widths_to_segments
from wsdec_theano.training.trainer import Trainer


def open_run(data, directory, settings="", **options):
    return wsdec.open_run(
        data, overrides=f"{datasets.WSDEC_OVERRIDES} {settings}", folder=directory, **options
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory, meteor):
    directory = tmp_path_factory.mktemp("wsdec")
    run = open_run(
        datasets.write_dataset(directory / "data"),
        directory / "run",
        "pretrain_epochs=60 patience=0 pretrain_rate=0.1",
    )
    return run, wsdec.evaluate_run(run, meteor=meteor)


def test_evaluation_writes_its_scores_once(trained, meteor):
    run, metrics = trained
    for key in "METEOR", "ROUGE_L", "Bleu_1", "Bleu_4", "Precision", "Recall", "mIoU":
        assert 0 < metrics[key] < 1, key
    before = {path: path.stat().st_mtime_ns for path in run.directory.glob("[!.]*")}
    assert wsdec.evaluate_run(run, meteor=meteor) == metrics
    assert before == {path: path.stat().st_mtime_ns for path in before}


def train_with_timestamp_variants(data, directory, meteor, recipe):
    """Yield models trained with the true timestamps, with scrambled ones, and with none."""
    videos = json.loads(data.train.read_text())
    scrambled = {k: v | {"timestamps": [[7, 9], [0, 1], [5, 2]]} for k, v in videos.items()}
    untimed = {k: {"sentences": v["sentences"]} for k, v in videos.items()}
    for number, annotations in enumerate([videos, scrambled, untimed]):
        data.train.write_text(json.dumps(annotations))
        yield wsdec.train(open_run(data, directory / str(number), recipe=recipe), meteor=meteor)


@pytest.mark.parametrize("recipe", ["paper", "tuned"])
def test_timestamps_change_no_weight(data, tmp_path, meteor, recipe):
    true, scrambled, untimed = train_with_timestamp_variants(data, tmp_path, meteor, recipe)
    assert datasets.models_equal(true, scrambled)
    assert datasets.models_equal(true, untimed)


def test_supervised_training_needs_timestamps(data, tmp_path):
    models = train_with_timestamp_variants(data, tmp_path, None, "supervised")
    assert not datasets.models_equal(next(models), next(models))
    with pytest.raises(wsdec.InputError, match="has no timestamps; add them, or use RECIPE=tuned"):
        next(models)


def test_pretraining_that_ended_early_resumes_as_it_ended(data, tmp_path):
    data = datasets.write_dataset(tmp_path / "more", n_videos=12)
    settings = "pretrain_epochs=90 patience=1 pretrain_rate=1 L_a=0 L_s=0"
    for epochs in 1, 2:
        model = wsdec.train(open_run(data, tmp_path / "run", settings, epochs=epochs))
    history = wsdec.load_model(model)[0].history
    *falling, risen = (row["held_out_L_c"] for row in history[:-2])
    assert falling == sorted(falling, reverse=True)
    assert risen > falling[-1]
    assert not any("held_out_L_c" in row for row in history[-2:])


def test_the_stopping_rules_end_a_resumed_run_at_the_same_epoch(tmp_path):
    data = datasets.write_dataset(tmp_path / "data", n_videos=12)
    settings = "width=4 max_words=3 anchor_label=likelihood L_s=0 plateau_steps=2 pretrain_rate=0.3"

    def train_model(name, **options):
        run = wsdec.open_run(
            data, recipe="paper", overrides=settings, folder=tmp_path / name, **options
        )
        return wsdec.train(run)

    train_model("resumed", epochs=1)
    whole = train_model("whole")
    assert datasets.models_equal(train_model("resumed"), whole)
    history = wsdec.load_model(whole)[0].history
    assert "held_out_L_c" in history[0]
    assert ["held_out_L_a" in row for row in history[-4:]] == [False, True, False, False]
    modified = whole.stat().st_mtime_ns
    assert train_model("whole").stat().st_mtime_ns == modified


def test_fitted_anchor_widths_are_stored_and_given_ones_are_kept(data, tmp_path):
    videos = json.loads(data.train.read_text())
    fitted = fit_widths_to_segments({k: np.array(v["timestamps"]) / 20 for k, v in videos.items()})
    for given, expected in {"": fitted, "0.3": (0.3,)}.items():
        run = open_run(
            data, tmp_path / f"run{given}", f"anchor_widths={given}", recipe="supervised"
        )
        _, localization = wsdec.caption_run(run)
        assert wsdec.load(run.model).settings.anchor_widths == expected
        external = wsdec.open_run(data, model=run.model, folder=tmp_path / f"external{given}")
        assert wsdec.caption_run(external)[1].read_text() == localization.read_text()


@pytest.mark.parametrize(
    ("video_count", "repeats", "message"),
    [(3, 1, "has 9 sentences, and a new model needs at least 10"), (1, 4, "has only one video")],
)
def test_too_little_training_data_is_rejected(data, tmp_path, video_count, repeats, message):
    videos = {f"clip{i}": {"sentences": datasets.SENTENCES * repeats} for i in range(video_count)}
    data.train.write_text(json.dumps(videos))
    with pytest.raises(wsdec.InputError, match=message):
        wsdec.train(open_run(data, tmp_path / "run", recipe="tuned"))


def test_fine_tuning_starts_from_a_model_and_learns_new_words(trained, data, tmp_path, capsys):
    initial_model, features = trained[0].model, wsdec.open_features(data.features)
    videos = json.loads(data.train.read_text())
    for video in videos.values():
        video["sentences"] = ["a bird sings."] * 3
    data.train.write_text(json.dumps(videos))

    def get_caption(model):
        actual = wsdec.caption(model, features, segments={"clip9": [[0, 20]]})
        return actual.videos["clip9"][0].sentence

    same = wsdec.train(wsdec.open_run(data, init=initial_model, epochs=0, folder=tmp_path / "same"))
    assert wsdec.caption(same, features).videos == wsdec.caption(initial_model, features).videos
    settings = "pretrain_epochs=20 pretrain_batch=4 epochs=1 L_a=0 L_s=0"
    tuned = wsdec.train(
        wsdec.open_run(data, init=initial_model, overrides=settings, folder=tmp_path / "on")
    )
    assert get_caption(tuned) == "a bird sings." != get_caption(initial_model)

    old, new = (wsdec.load(model).about["words"] for model in (initial_model, tuned))
    assert new == [*old, "bird", "sings"]
    assert main(["info", "--model", str(tuned)]) == 0
    output = capsys.readouterr().out
    for expected in (
        "paper recipe",
        "width=8",
        "dimension 6",
        "21, of which 20 pretrained",
        "Started from",
    ):
        assert expected in output


def test_timestamps_can_fine_tune_a_tuned_model(data, tmp_path):
    initial_model = wsdec.train(open_run(data, tmp_path / "tuned", recipe="tuned"))
    run = wsdec.open_run(
        data, recipe="supervised", init=initial_model, epochs=1, folder=tmp_path / "on"
    )
    checkpoint, settings = wsdec.load_model(wsdec.train(run))
    assert settings.anchor_widths == wsdec.load_model(initial_model)[1].anchor_widths != ()
    assert "L_a" in checkpoint.history[0]


def test_captions_of_given_segments(trained, tmp_path, capsys):
    run, out, table = trained[0], tmp_path / "p.json", tmp_path / "proposals.csv"
    base_arguments = [
        "caption",
        "--model",
        run.model,
        "--features",
        run.data.features,
        "--out",
        out,
    ]

    def caption_segments(*options):
        assert main([*map(str, base_arguments), "--segments", *map(str, options)]) == 0
        return wsdec.read_submission(out).videos

    annotated, rows = (
        caption_segments(run.data.test),
        wsdec.open_features(run.data.features).read("clip8"),
    )
    for name, video in json.loads(run.data.test.read_text()).items():
        assert [[e.start, e.end] for e in annotated[name]] == video["timestamps"]
    segments = [(e.start, e.end) for e in annotated["clip8"]]
    assert wsdec.load(run.model).caption(rows, 20, segments=segments) == annotated["clip8"]

    table.write_text("video,f-init,f-end,score\nclip8,0,63,0.1\nclip8,320,639,0.9\n")
    [(best,)] = caption_segments(table, "--top", 1).values()
    assert (best.start, best.end) == pytest.approx((10, 20), abs=0.04)
    table.write_text("video,t-start,t-end,score\nclip8,320,639,0.9\n")
    assert "outside" in capture_error(capsys, main, *base_arguments, "--segments", table)
    assert "no scores" in capture_error(
        capsys, main, *base_arguments, "--segments", run.data.test, "--top", 1
    )


@pytest.mark.parametrize("recipe", ["released", "tuned"])
def test_more_epochs_continue_a_run_exactly(data, tmp_path, meteor, recipe):
    def train_model(name, epochs):
        run = open_run(data, tmp_path / name, "anchor_every=2", recipe=recipe, epochs=epochs)
        return wsdec.train(run, meteor=meteor)

    train_model("continued", 2)
    assert datasets.models_equal(train_model("continued", 4), train_model("whole", 4))


@pytest.mark.parametrize(
    ("off", "expected"),
    [
        ("L_a=0", ["L_c L_s"] * 2),
        ("L_s=0", ["L_c", "L_a"]),
        ("L_c=0 L_s=0", ["L_a"] * 2),
        ("max_refinement=0", ["L_c L_s", "L_a"]),
        ("localizer=regression L_a=0", ["L_c L_s"] * 2),
    ],
)
def test_each_loss_can_be_switched_off(data, tmp_path, meteor, off, expected):
    model = wsdec.train(open_run(data, tmp_path / "run", f"pretrain_epochs=0 {off}"), meteor=meteor)
    history = wsdec.load_model(model)[0].history
    assert [" ".join(sorted(k for k in row if k.startswith("L_"))) for row in history] == expected


def test_the_label_is_the_anchor_whose_caption_has_the_highest_meteor(data, meteor, monkeypatch):
    features = daps.open_features(data.features)
    settings = wsdec.Settings(label_ties="first").override(datasets.WSDEC_OVERRIDES)
    trainer = Trainer(features, {"clip0": datasets.SENTENCES * 2}, settings, meteor)
    captions = [trainer.vocabulary.encode("the", 9)] * len(ANCHORS)
    for anchor, text in {2: "cat runs", 4: "a dog", 9: "cat sleeps"}.items():
        captions[anchor] = trainer.vocabulary.encode(text, 9)
    monkeypatch.setattr(
        "wsdec_theano.inference.compiled.VideoBatch.caption", lambda *_: captions * 2
    )
    videos = read_videos(features, ["clip0", "clip1"])
    # "sleeping" matches "sleeps" only through METEOR's stemmer.
    targets = BatchTargets(
        np.arange(2), partial(trainer.compute_meteor, ["A cat sleeping", "A dog barks."])
    )
    labels, _ = trainer.algorithm.compute_anchor_labels(
        videos, pack_sequences(captions[:2]), targets, np.random.default_rng(0)
    )
    assert labels.argmax(axis=1).tolist() == [9, 4]


def test_a_videos_events_do_not_depend_on_its_batch(trained, tmp_path):
    run, rng = trained[0], np.random.default_rng(0)
    for name, steps in {"one": 1, "long": 300, "usual": 40}.items():
        np.save(tmp_path / f"{name}.npy", rng.standard_normal((steps, 6)))
    features = daps.open_features(tmp_path, 16)
    together = wsdec.caption(run.model, features, overrides="rounds=2 starts=9").videos
    for name, events in together.items():
        alone = wsdec.caption(run.model, features, [name], overrides="rounds=2 starts=9").videos[
            name
        ]
        assert events
        assert [e.sentence for e in alone] == [e.sentence for e in events]
        np.testing.assert_allclose(
            [(e.start, e.end) for e in alone], [(e.start, e.end) for e in events], atol=2e-3
        )
        assert max(e.end for e in events) <= features.n_frames(name) / 32


def test_caption_and_localize_commands(trained, tmp_path, capsys):
    run = trained[0]
    base_arguments = ["--model", str(run.model), "--features", str(run.data.features)]
    assert (
        main(
            [
                "caption",
                *base_arguments,
                "--annotations",
                str(run.data.test),
                "--out",
                str(tmp_path / "p.json"),
            ]
        )
        == 0
    )
    assert (tmp_path / "p.json").read_text() == (run.directory / "captions.json").read_text()
    capsys.readouterr()
    query_arguments = ["localize", *base_arguments, "--name", "clip8", "--sentence", "A dog runs."]
    assert main(query_arguments) == 0
    line = capsys.readouterr().out.strip()
    name, *times = line.split()[:3]
    expected = wsdec.read_submission(run.directory / "localization.json").videos["clip8"][0]
    assert list(map(float, times)) == pytest.approx([expected.start, expected.end], abs=0.01)
    assert name == "clip8"
    assert line.endswith(" A dog runs.")
    assert "no word of 'zzz, qqq.'" in capture_error(
        capsys, main, *query_arguments, "--sentence", "zzz, qqq."
    )


def test_bad_models_and_features(trained, references, tmp_path, capsys):
    run, out = trained[0], ["--out", tmp_path / "p.json"]
    wide = ["--features", references / "daps-reference/features.hdf5", "--feature-stride", 1]
    assert "dimension 24, but the model expects 6" in capture_error(
        capsys, main, "caption", "--model", run.model, *wide, *out
    )
    assert "this is a wsdec model" in capture_error(
        capsys, daps_main, "propose", "--model", run.model, *wide, *out
    )
    exported = references / "daps-reference/model.npz"
    assert "not a wsdec checkpoint" in capture_error(
        capsys, main, "caption", "--model", exported, *wide, *out
    )
    assert not (tmp_path / "p.json").exists()


@pytest.mark.parametrize(
    ("video", "message"),
    [
        (
            {"clip0": {"duration": 20, "timestamps": [], "sentences": []}},
            "'clip0': has no sentences",
        ),
        ({"lost": {"sentences": ["a dog"]}}, "without features: 1 ('lost')"),
    ],
)
def test_bad_annotations(data, tmp_path, capsys, java, video, message):
    data.train.write_text(json.dumps(json.loads(data.train.read_text()) | video))
    assert message in capture_error(
        capsys,
        main,
        "train",
        *datasets.make_run_arguments(data, datasets.WSDEC_OVERRIDES, tmp_path / "run"),
    )


def test_missing_java_is_reported_before_any_work(data, tmp_path):
    options = datasets.make_run_arguments(data, datasets.WSDEC_OVERRIDES, tmp_path / "run")
    result = datasets.run_command("wsdec", "train", *options, env={"PATH": str(tmp_path)})
    assert result.returncode == 1
    assert "apt" in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "run").exists()
