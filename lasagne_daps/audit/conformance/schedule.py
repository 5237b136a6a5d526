"""Checks of the loops of Algorithm 1, on a run of `wsdec.train` whose updates are recorded."""

import json
import tempfile
import zlib
from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

import wsdec_theano as wsdec
from lasagne_daps import Dataset, write_features
from lasagne_daps.audit.conformance.checks import Case, Pairs, Rng, define_check, get_float64_values
from lasagne_daps.common.errors import logger
from lasagne_daps.common.runs import training_loop
from lasagne_daps.common.runs.checkpoints import load_checkpoint
from wsdec_theano import stages
from wsdec_theano.inference.compiled import VideoBatch
from wsdec_theano.training import algorithm1
from wsdec_theano.training.trainer import Trainer

# Each video has a different length n, which identifies it and appears in its sentences.
SENTENCES = {n: [f"video{n} sentence{i} ." for i in range(3)] for n in range(8, 14)}
OVERRIDES = (
    "width=2 pretrain_epochs=2 epochs=4 anchor_every=2 pretrain_batch=3 batch=3 anchor_batch=3"
)


class RecordedUpdate(NamedTuple):
    """The arguments of one SGD step, and the most recently generated captions."""

    loss_names: set[str]
    video_lengths: list[int]
    sentences: list[list[int]]
    last_argument: np.ndarray
    captions: list[np.ndarray]


class RecordedRun:
    """A training run in which each update adds 1 to its parameters, and captions are random."""

    def __init__(self) -> None:
        self.updates: list[RecordedUpdate] = []
        self.params: dict[str, Any] = {}
        self.captions: list[np.ndarray] = []
        self.rng = np.random.default_rng(0)
        meteor: Any = SimpleNamespace(
            sentence_scores=lambda pairs: np.array([*map(hash_sentence_pair, pairs)])
        )
        with (
            tempfile.TemporaryDirectory() as directory,
            patch.object(algorithm1, "TrainStep", self._make_train_step),
            patch.object(VideoBatch, "caption", self._generate_captions),
            patch.object(stages, "require_java"),
            patch.object(training_loop, "plot_history", lambda *arguments: arguments[-1].touch()),
            patch.object(logger, "disabled", True),
            redirect_stderr(StringIO()),
        ):
            dataset = _write_dataset(Path(directory), self.rng)
            run = wsdec.open_run(
                dataset, recipe="paper", overrides=OVERRIDES, folder=Path(directory, "run")
            )
            self.checkpoint = load_checkpoint(
                wsdec.train(run, meteor=meteor), "wsdec", ("weights",)
            )

    def join_tokens(self, tokens: Sequence[int]) -> str:
        """Return the text of a sentence, without its begin and end tokens."""
        return " ".join(self.checkpoint.about["words"][token] for token in tokens[1:-1])

    def _generate_captions(self, video_index: np.ndarray, segments: np.ndarray) -> list[np.ndarray]:
        self.captions = [np.array([0, *self.rng.integers(3, 12, 4), 1]) for _ in video_index]
        return self.captions

    def _make_train_step(self, inputs: Any, terms: Mapping, groups: Any, *_: Any, **__: Any) -> Any:
        params = {param.name: param for group, _ in groups for param in group}
        self.params |= params

        def record_update(*arguments: Any) -> dict[str, float]:
            *_, video_lengths, video_index, tokens, lengths, last_argument = arguments
            sentences = [part.tolist() for part in np.split(tokens, lengths.cumsum()[:-1])]
            loss_names, videos = {*terms} - {"loss"}, video_lengths[video_index].tolist()
            self.updates.append(
                RecordedUpdate(loss_names, videos, sentences, last_argument, self.captions)
            )
            for param in params.values():
                param.set_value(param.get_value() + 1)
            return dict.fromkeys(terms, 0.0)

        vars(record_update)["state"] = []
        return record_update


def hash_sentence_pair(pair: tuple[str, str]) -> float:
    """Return a hash of (caption, reference), in place of METEOR, which needs Java."""
    return zlib.crc32(repr(pair).encode())


def _write_dataset(directory: Path, rng: Rng) -> Dataset:
    with write_features(directory / "features.hdf5", stride=16) as writer:
        for n in SENTENCES:
            writer.add(f"video{n}", [rng.standard_normal((n, 3))], fps=16)
    videos = {
        f"video{n}": {"duration": n, "timestamps": [[0, 2], [2, 5], [4, 8]], "sentences": sentences}
        for n, sentences in SENTENCES.items()
    }
    (directory / "train.json").write_text(json.dumps(videos))
    return Dataset(features=directory / "features.hdf5", train=directory / "train.json", fps=16)


@define_check("WS-DEC Algorithm 1, the loops", algorithm1.Algorithm1.run_epoch, uses_engine=False)
def check_loops(case: Case, rng: Rng) -> Pairs:
    """Check that after pretraining, epochs of L_c + L_s and of L_a alternate, each over all of D.

    The result is the weights after the last update. Lines 1 to 3, 8 to 13, 21 to 24 and 32 to 36.
    """
    run = RecordedRun()
    epochs = [{"L_c"}] * 2 + [{"L_c", "L_s"}, {"L_a"}] * 2
    expected = [loss_names for loss_names in epochs for _ in range(2)]  # Two batches per epoch.
    yield [update.loss_names for update in run.updates] == expected, True
    videos = [video for update in run.updates for video in update.video_lengths]
    yield [sorted(videos[i : i + 6]) for i in range(0, 36, 6)] == [[*SENTENCES]] * 6, True
    for name, final_value in get_float64_values(run.params).items():
        yield run.checkpoint.weights[name], final_value


@define_check("WS-DEC Algorithm 1, lines 4, 14 and 25", Trainer.iterate_batches, uses_engine=False)
def check_random_choice(case: Case, rng: Rng) -> Pairs:
    """Check that in each loop, a video is paired with a random one of its own sentences."""
    run, chosen = RecordedRun(), dict[tuple, set[str]]()
    for update in run.updates:
        for video, tokens in zip(update.video_lengths, update.sentences, strict=True):
            key = (*sorted(update.loss_names), video)
            chosen.setdefault(key, set()).add(run.join_tokens(tokens))
    yield [texts <= {*SENTENCES[key[-1]]} for key, texts in chosen.items()], [True] * 18
    yield len({key[:-1] for key, texts in chosen.items() if len(texts) == 2}), 3


@define_check("WS-DEC Algorithm 1, line 28", Trainer.compute_meteor, uses_engine=False)
def check_caption_scoring(case: Case, rng: Rng) -> Pairs:
    """Check that METEOR scores each anchor's caption against its own video's sentence."""
    run = RecordedRun()
    actual, expected = [], []
    for update in (update for update in run.updates if update.loss_names == {"L_a"}):
        by_video = np.array_split(np.array(update.captions), len(update.video_lengths))
        for captions, C, label in zip(
            by_video, update.sentences, update.last_argument, strict=True
        ):
            pairs = [(run.join_tokens(caption), run.join_tokens(C)) for caption in captions]
            expected.append(np.argmax(list(map(hash_sentence_pair, pairs))))
            actual.append(label.argmax())
    yield actual, expected
