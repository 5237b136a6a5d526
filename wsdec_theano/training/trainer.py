"""The batches that Algorithm 1 trains on, and the state that a checkpoint stores."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

import numpy as np

from lasagne_daps.common.errors import logger
from lasagne_daps.common.features import Features
from lasagne_daps.common.features.statistics import compute_statistics
from lasagne_daps.common.files import PathLike
from lasagne_daps.common.nn.optimizers import get_optimizer_state
from lasagne_daps.common.parallel import prefetch_map
from lasagne_daps.common.runs.checkpoints import get_values, load_checkpoint, set_values
from lasagne_daps.common.runs.training_loop import EpochMetrics, split_validation
from lasagne_daps.common.segments import to_center_length
from wsdec_theano.model.batches import Ragged, make_video_batches, make_video_reader, pack_sequences
from wsdec_theano.model.canonical import CanonicalLocalizer
from wsdec_theano.model.network import Network
from wsdec_theano.model.vocabulary import Vocabulary, split_words
from wsdec_theano.recipes import AUTO, Settings
from wsdec_theano.schedule import Schedule
from wsdec_theano.scoring import Meteor
from wsdec_theano.training.algorithm1 import FAKE_PROPOSAL, Algorithm1, BatchTargets
from wsdec_theano.training.anchor_widths import (
    estimate_widths_from_sentences,
    fit_widths_to_segments,
)
from wsdec_theano.training.held_out import HeldOutMetrics

# The fraction of the videos that is held out while a stopping rule runs.
HELD_OUT_FRACTION = 0.1


class Trainer:
    """A WS-DEC model in training. It implements `common.runs.training_loop.Trainable`.

    Parameters
    ----------
    features : Features
        The features of the training videos.
    sentences : mapping of str to sequence of str
        Each training video's sentences.
    settings : Settings
        The architecture and the training schedule.
    meteor : Meteor
        Computes the anchor labels. It is used only if `settings.needs_meteor`.
    segments : mapping of str to ndarray of shape (sentences, 2), optional
        Each sentence's start and end, as fractions of its video. Pass it only if
        `settings.uses_timestamps`.
    init : path, optional
        A checkpoint to take the initial weights from.
    vocabulary : Vocabulary, optional
        By default, it is built from `sentences`. With `init`, it must begin with the words of
        that checkpoint.
    """

    def __init__(
        self,
        features: Features,
        sentences: Mapping[str, Sequence[str]],
        settings: Settings,
        meteor: Meteor,
        segments: Mapping[str, np.ndarray] | None = None,
        init: PathLike | None = None,
        vocabulary: Vocabulary | None = None,
    ) -> None:
        self.features, self.sentences, self.segments = features, sentences, segments
        self.meteor, self.init, self.history = meteor, init, list[EpochMetrics]()
        corpus = (sentence for group in sentences.values() for sentence in group)
        self.vocabulary = vocabulary or Vocabulary.from_sentences(
            corpus, settings.vocabulary, min_count=settings.min_word_count
        )
        if settings.fit_anchors and not settings.anchor_widths:
            settings = replace(settings, anchor_widths=self._fit_anchor_widths())
        self.settings, self.schedule = settings, Schedule(settings, len(sentences))
        network = Network(settings, features.width, len(self.vocabulary.words))
        self.weights = network.get_named_params()
        if init:
            self._load_initial_weights(init)
        elif settings.standardize:
            mean, deviation = compute_statistics(features, sorted(sentences))
            gain = settings.feature_norm / features.width**0.5 or 1
            network.standardized.set_moments(mean, deviation / gain)
        self.algorithm = Algorithm1(network)
        self.held_out_metrics = HeldOutMetrics(self.algorithm)
        self.read_videos = make_video_reader(features, list(sentences), settings.engine)

        updates = []
        if settings.pretrain_epochs or settings.uses_timestamps:
            updates.append(self.algorithm.pretraining_update)
        if (settings.L_c or settings.L_s) and not settings.uses_timestamps:
            updates.append(self.algorithm.cycle_update)
        if settings.L_a or settings.L_m:
            updates.append(self.algorithm.anchor_update)
        self.state = get_optimizer_state(updates, self.weights)
        self.about = features.compute_metadata() | {
            "words": self.vocabulary.words,
            "anchor_widths": settings.anchor_widths,
            "video_count": len(sentences),
        }

    def run_epoch(self, epoch: int, rng: np.random.Generator) -> EpochMetrics:
        """Train for one epoch, and return the mean losses and a sample caption."""
        if epoch == 0:
            self._fit_canonical_embedding()
        schedule, history = self.schedule, self.history
        is_monitored = schedule.is_monitored(epoch, history)
        names, held_out = split_validation(self.sentences, HELD_OUT_FRACTION * is_monitored)
        if is_monitored and self.settings.patience == AUTO:
            held_out = held_out or names  # Fewer than ten videos leave none to hold out.
        steps = list(
            self.algorithm.run_epoch(
                epoch,
                schedule.count_pretraining_epochs(history),
                partial(self.iterate_batches, names),
                rng,
                schedule.get_decay(epoch, history),
            )
        )
        terms = dict.fromkeys(term for losses in steps for term in losses if term != "loss")
        metrics: EpochMetrics = {
            term: fmean(losses[term] for losses in steps if term in losses) for term in terms
        }
        if held_out and (metric := schedule.get_held_out_metric(epoch, history)):
            metrics |= self.held_out_metrics.compute(metric, self._iterate_held_out(held_out), rng)

        first_video = self.algorithm.compiled.bind_videos(self.read_videos([min(self.sentences)]))
        (sample,) = first_video.caption(np.zeros(1, int), np.array([FAKE_PROPOSAL]))
        return {**metrics, "sample": f'"{self.vocabulary.decode(sample)}"'}

    def should_keep(self, history: Sequence[EpochMetrics]) -> bool:
        """Keep the latest weights, because selecting an earlier epoch would need timestamps."""
        return True

    def iterate_batches(
        self, names: Sequence[str], batch_size: int, rng: np.random.Generator, description: str
    ) -> Iterator[tuple[Ragged, Ragged, BatchTargets]]:
        """Yield shuffled videos with one random sentence each, or all if `sentences=all`."""
        order = [names[i] for i in rng.permutation(len(names))]
        selected = {name: [*range(len(self.sentences[name]))] for name in order}
        if self.settings.sentences == "one":
            selected = {name: [int(rng.integers(len(ids)))] for name, ids in selected.items()}
        # Batches have near-equal sizes, because batch normalization fails on a last batch of one.
        batches = np.array_split(np.array(order, object), -(-len(order) // batch_size))

        return prefetch_map(partial(self._read_batch, selected), batches, description)

    def compute_meteor(self, texts: Sequence[str], captions: list[np.ndarray]) -> np.ndarray:
        """Score n consecutive `captions` against each of `texts`, giving shape (len(texts), n)."""
        references = [" ".join(split_words(text)) for text in texts]
        hypotheses = map(self.vocabulary.join_tokens, captions)
        n = len(captions) // len(texts)
        pairs = [(hypothesis, references[i // n]) for i, hypothesis in enumerate(hypotheses)]
        return self.meteor.sentence_scores(pairs).reshape(-1, n)

    def _iterate_held_out(
        self, names: Sequence[str]
    ) -> Iterator[tuple[Ragged, Ragged, BatchTargets]]:
        """Yield the videos with all of their sentences."""
        counts = {name: len(self.sentences[name]) for name in names}
        selected = {name: range(count) for name, count in counts.items()}
        return map(partial(self._read_batch, selected), make_video_batches(self.features, counts))

    def _read_batch(
        self, selected: Mapping[str, Sequence[int]], videos: Collection[str]
    ) -> tuple[Ragged, Ragged, BatchTargets]:
        pairs = [(name, i) for name in videos for i in selected[name]]
        texts, S = [self.sentences[name][i] for name, i in pairs], None
        if self.segments:
            S = to_center_length(np.array([self.segments[name][i] for name, i in pairs]))
        video_index = np.repeat(np.arange(len(videos)), [len(selected[name]) for name in videos])
        tokens = [self.vocabulary.encode(text, self.settings.max_sentence_words) for text in texts]
        V, C = self.read_videos(list(videos)), pack_sequences(tokens)
        return V, C, BatchTargets(video_index, partial(self.compute_meteor, texts), S)

    def _fit_anchor_widths(self) -> tuple[float, ...]:
        if self.segments:
            widths = fit_widths_to_segments(self.segments)
        else:
            widths = estimate_widths_from_sentences(self.features, self.sentences, self.vocabulary)
        logger.info("Fitted to the training data: anchor_widths=%s", ",".join(map(str, widths)))
        return widths

    def _fit_canonical_embedding(self) -> None:
        network = self.algorithm.network
        if not isinstance(network.localizer, CanonicalLocalizer):
            return
        from wsdec_theano.training.cca import fit_projections  # scikit-learn is slow to import.

        # Fine-tuning disables it: the initial embedding lacks the new words, and one that is
        # fitted to the new videos alone would discard what the initial model has learned.
        arguments = network, self.features, self.sentences, self.vocabulary, self.segments
        network.localizer.set_projections(None if self.init else fit_projections(*arguments))

    def _load_initial_weights(self, path: PathLike) -> None:
        """Load a checkpoint's weights. Words that it lacks keep their random initial weights."""
        checkpoint, values = load_checkpoint(path, "wsdec"), get_values(self.weights)
        old_size, new_size = len(checkpoint.about["words"]), len(self.vocabulary.words)
        for name, stored in checkpoint.weights.items():
            initial = values.get(name, stored)
            axis_sizes = zip(stored.shape, initial.shape, strict=False)
            if old_size < new_size and (old_size, new_size) in axis_sizes:
                initial[tuple(map(slice, stored.shape))] = stored
                checkpoint.weights[name] = initial
        set_values(self.weights, checkpoint.weights, path)
