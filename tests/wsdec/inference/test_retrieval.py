"""The score of a localized sentence, the no-match threshold, and search across videos."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import lasagne_daps as daps
import wsdec_theano as wsdec
from experiments import retrieval as experiment
from tests.helpers.datasets import capture_error, models_equal
from wsdec_theano.cli.main import main
from wsdec_theano.inference import retrieval
from wsdec_theano.inference.compiled import CompiledNetwork
from wsdec_theano.inference.retrieval import search
from wsdec_theano.inference.threshold import sample_mismatched_pairs

STORED = Path(__file__).parents[2] / "fixtures" / "stored"
WORDS = [f"word{index}" for index in range(12)]
QUERIES = ["a dog runs", "the cat sleeps"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run on 72 untimed videos, and 24 test videos. Video i shows word i % 12, for 8 s of 20."""
    directory, rng = tmp_path_factory.mktemp("search"), np.random.default_rng(0)
    videos = []
    with daps.write_features(directory / "features.hdf5", stride=16) as writer:
        for index in range(96):
            vectors, first = rng.standard_normal((40, len(WORDS))), int(rng.integers(25))
            vectors[first : first + 16, index % 12] += 4
            writer.add(f"v{index}", [vectors], fps=32)
            times = {"timestamps": [[first / 2, first / 2 + 8]]} if index >= 72 else {}
            sentences = [f"a {WORDS[index % 12]} appears"]
            videos.append((f"v{index}", {"duration": 20, "sentences": sentences, **times}))
    (directory / "train.json").write_text(json.dumps(dict(videos[:72])))
    (directory / "test.json").write_text(json.dumps(dict(videos[72:])))
    data = wsdec.Dataset(features=directory / "features.hdf5", train=directory / "train.json")
    overrides = "width=16 anchor_widths=0.4 input_dropout=0 L_c=0 learning_rate=0.03"
    run = wsdec.open_run(data, recipe="tuned", overrides=overrides, epochs=20, folder=directory)
    wsdec.train(run)
    return run


def make_arguments(run, *sentences):
    files = "--features", run.data.features, "--annotations", run.directory / "test.json"
    queries = (word for sentence in sentences for word in ("--sentence", sentence))
    return list(map(str, ["search", "--model", run.model, *files, *queries]))


def test_search_finds_the_videos_and_segments_of_a_sentence(trained, tmp_path, capsys):
    output = ["--out", str(tmp_path / "hits.json")]
    assert main([*make_arguments(trained, "a word3 appears"), *output]) == 0
    hits = json.loads((tmp_path / "hits.json").read_text())
    assert {hit["video"] for hit in hits[:2]} == {"v75", "v87"}
    assert len(hits) < 6
    assert list(hits[0]) == ["video", "segment", "score"]
    assert hits == sorted(hits, key=lambda hit: -hit["score"])
    expected = wsdec.read_annotations(trained.directory / "test.json")[hits[0]["video"]].seconds()
    assert hits[0]["segment"] == pytest.approx(expected[0], abs=2.5)
    assert f"{len(hits)} of 24 videos\n  {hits[0]['video']} " in capsys.readouterr().out

    queries = make_arguments(trained, "a word3 appears", "zzz", "a word4 appears")
    assert main([*queries, "--top", "1", *output]) == 0
    first, second = json.loads((tmp_path / "hits.json").read_text())
    assert (first["sentence"], first["video"]) == ("a word3 appears", hits[0]["video"])
    assert second["video"] in ("v76", "v88")


@pytest.mark.parametrize("sentence", ["zzz", "a purple elephant swims upstream"])
def test_an_unknown_subject_has_no_match(trained, tmp_path, capsys, sentence):
    assert main([*make_arguments(trained, sentence), "--out", str(tmp_path / "hits.json")]) == 0
    assert json.loads((tmp_path / "hits.json").read_text()) == []
    output = capsys.readouterr()
    assert output.out == f"{sentence}: no match in 24 videos\n"
    assert sentence.split()[-1] in output.err


def test_a_known_subject_that_no_video_shows_has_no_match(trained):
    with wsdec.open_features(trained.data.features) as features:
        hits = search(trained.model, features, [f"a {word} appears" for word in WORDS], ["v72"])
    assert hits.pop("a word0 appears")
    assert sum(map(bool, hits.values())) <= 2


def test_the_experiment_counts_ranks_and_false_matches(trained):
    arguments = experiment.Namespace(
        features=trained.data.features,
        feature_stride=None,
        annotations=trained.directory / "test.json",
    )
    actual = experiment.measure_retrieval(trained.model, arguments)
    assert actual["top 10"] == actual["own video matches"] == 100
    # One of the 23 other videos shows the same word, and about 5% of the rest are false matches.
    assert 100 / 23 < actual["others match"] < 16


def test_an_older_model_gains_its_threshold_without_training(trained, tmp_path, caplog):
    shutil.copy(trained.model, tmp_path)
    path = tmp_path / "model.npz"
    checkpoint = wsdec.load_model(path, parts=("weights", "state"))[0]
    expected = checkpoint.about.pop("min_score")
    checkpoint.save(path)
    with wsdec.open_features(trained.data.features) as features:
        assert len(search(path, features, ["a word1 appears"])["a word1 appears"]) == 96
    assert "repeat its training command" in caplog.text
    wsdec.train(wsdec.open_run(trained.data, folder=tmp_path, epochs=20))
    assert wsdec.load_model(path)[0].about["min_score"] == expected
    assert models_equal(path, trained.model)


def test_mismatched_pairs_exclude_a_videos_own_sentences():
    sentences = {"a": ["A dog.", "a cat"], "b": ["a dog ."], "c": ["a cow"]}
    actual = {name: sorted(texts) for name, texts in sample_mismatched_pairs(sentences).items()}
    assert actual == {"a": ["a cow"], "b": ["a cat", "a cow"], "c": ["A dog.", "a cat", "a dog ."]}
    assert sample_mismatched_pairs({"a": ["a dog"], "b": ["a dog"]}) == {}


@pytest.mark.parametrize("name", ["wsdec-v1.npz", "wsdec-tuned-v1.npz"])
def test_search_equals_localize_and_encodes_each_video_once(data, monkeypatch, name):
    encode_videos, encoded = CompiledNetwork.encode_videos, []

    def record_encoding(self, encoder, videos):
        encoded.extend([encoder.outputs] * len(videos.lengths))
        return encode_videos(self, encoder, videos)

    monkeypatch.setattr(CompiledNetwork, "encode_videos", record_encoding)
    monkeypatch.setattr(retrieval, "MAX_PAIRS", 6)
    with wsdec.open_features(data.features) as features:
        hits = search(STORED / name, features, QUERIES, min_score=-1)
        assert {encoded.count(encoder) for encoder in encoded} == {10}
        assert search(STORED / name, features, QUERIES, top=2, min_score=-1) == {
            sentence: ranking[:2] for sentence, ranking in hits.items()
        }
        for sentence, ranking in hits.items():
            assert len({hit.score for hit in ranking}) > 1
            for video, segment, score in ranking:
                [event] = wsdec.localize(STORED / name, features, {video: [sentence]}).videos[video]
                assert (*segment, score) == pytest.approx(
                    (event.start, event.end, event.score), abs=2e-3
                )


def test_the_matching_score_is_the_best_cosine_times_the_known_fraction(data):
    checkpoint, settings = wsdec.load_model(STORED / "wsdec-tuned-v1.npz", parts=("weights",))
    weights, words, [width] = checkpoint.weights, checkpoint.about["words"], settings.anchor_widths
    vectors, t = np.random.default_rng(0).standard_normal((40, 6)), (np.arange(40) + 0.5) / 40
    x = (vectors - weights["features.mean"]) / weights["features.scale"]
    x = np.c_[x, 12 * t - 6, 6 * np.cos(2 * np.pi * t), 6 * np.sin(2 * np.pi * t)]
    v = x @ weights["localizer.video_linear.W"] + weights["localizer.video_linear.b"]
    starts = np.linspace(0, 1 - width, round(4 * (1 - width) / width) + 1)[:, None]
    anchors = (np.tanh(20 * (t - starts)) - np.tanh(20 * (t - starts - width))) @ v
    tokens = [words.index(word) for word in ("<begin>", "a", "<unk>", "runs", ".", "<end>")]
    query = weights["localizer.embedding.W"][tokens].mean(axis=0)
    cosines = anchors @ query / np.linalg.norm(anchors, axis=1) / np.linalg.norm(query)
    [event] = wsdec.load(STORED / "wsdec-tuned-v1.npz").localize(vectors, ["A yak runs."], 20)
    assert event.score == pytest.approx(cosines.max() * 2 / 3, abs=1e-4)


def test_localize_prints_and_writes_the_score(trained, tmp_path, capsys):
    arguments = ["localize", *make_arguments(trained, "a word0 appears")[1:], "--name", "v72"]
    assert main([*arguments, "--out", str(tmp_path / "a.json")]) == 0
    [entry] = json.loads((tmp_path / "a.json").read_text())["results"]["v72"]
    assert entry["score"] > wsdec.load_model(trained.model)[0].about["min_score"]
    assert capsys.readouterr().out.endswith(f" {entry['score']:.3f} a word0 appears\n")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "hits.csv"], "only as JSON"),
        (["--videos", "clips"], "one of --features and --videos"),
        (["--weights", "c3d.pkl"], "no effect without --videos"),
        (["--top", "0"], "--top is 0"),
        (["--min-score", "nan"], "--min-score is nan"),
        (["--sentence", " "], "a sentence is empty"),
    ],
)
def test_invalid_options_are_rejected(trained, capsys, options, message):
    assert message in capture_error(capsys, main, *make_arguments(trained, "a"), *options)
