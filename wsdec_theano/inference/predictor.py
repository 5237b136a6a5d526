"""A trained model, loaded and compiled once, for dense captioning and sentence localization."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from itertools import zip_longest
from typing import Any

import numpy as np

from lasagne_daps.common.errors import (
    InputError,
    logger,
    require_positive,
    require_type,
    translate_errors,
)
from lasagne_daps.common.features import Features, make_array_features
from lasagne_daps.common.features.time_axis import infer_fps
from lasagne_daps.common.features.time_base import TimeBase, adapt_to_model
from lasagne_daps.common.files import PathLike
from lasagne_daps.common.model_cache import CachedModel
from lasagne_daps.common.parallel import run_jobs
from lasagne_daps.common.runs.checkpoints import set_values
from lasagne_daps.common.runs.settings import Overrides
from lasagne_daps.common.segments import to_center_length
from wsdec_theano.inference.algorithm2 import draw_initial_segments, find_events, to_clipped_bounds
from wsdec_theano.inference.checkpoint_io import load_model
from wsdec_theano.inference.compiled import CompiledNetwork, VideoBatch
from wsdec_theano.inference.relevance import localize_and_score
from wsdec_theano.model.batches import (
    BATCH_STEPS,
    STEPS_PER_SEGMENT,
    make_video_batches,
    read_videos,
)
from wsdec_theano.model.localizer import MIN_WIDTH
from wsdec_theano.model.network import Network
from wsdec_theano.model.vocabulary import Vocabulary
from wsdec_theano.recipes import FRAMES_PER_STEP
from wsdec_theano.submissions import Event

EventsByVideo = dict[str, list[Event]]
Durations = Mapping[str, float]
# The name, in messages, of a video that is passed as an array.
_ARRAY_NAME = "the video"


def load(
    path: PathLike,
    *,
    recipe: str | None = None,
    overrides: Overrides = "",
    device: str | None = None,
) -> "Model":
    """Load a trained model. Its functions are compiled on first use.

    Parameters
    ----------
    path : str or path
        A checkpoint, such as the `model.npz` of a run.
    recipe : str, optional
        Take the inference settings from this recipe instead of from the checkpoint.
    overrides : str or mapping, optional
        Changes to the inference settings, such as ``"starts=30 merge_iou=0.7"``. Settings that
        affect training cannot be changed.
    device : {"cpu", "cuda"}, optional
        By default, the device that the process already uses.

    Returns
    -------
    Model
        A repeated call with the same arguments and file contents returns the same object.

    Examples
    --------
    >>> import tempfile
    >>> import wsdec_theano as wsdec
    >>> with tempfile.TemporaryDirectory() as directory:  # Train on synthetic data.
    ...     run = wsdec.open_run(recipe="tuned", overrides="width=8", epochs=1, folder=directory)
    ...     model = wsdec.load(wsdec.train(run))
    >>> with wsdec.open_features(run.data.features) as features:
    ...     rows = features.read(features.names[0])
    >>> [event] = model.caption(rows, duration=15, segments=[[0, 5]])
    >>> event.start, event.end
    (0.0, 5.0)
    >>> [event] = model.localize(rows, ["a dog chases the ball"], duration=15)
    >>> 0 <= event.start < event.end <= 15
    True
    """
    return Model.open(path, recipe, overrides, device)


class Model(CachedModel):
    """A trained WS-DEC model. Create it with `load`. All times are in seconds.

    Parameters
    ----------
    path, recipe, overrides
        As in `load`.

    Attributes
    ----------
    settings : Settings
        The training settings, with the inference settings overridden.
    about : dict
        The checkpoint's metadata, including the feature dimension ("width") and "stride".
    vocabulary : Vocabulary
        The words that the model reads and generates.
    """

    def __init__(self, path: PathLike, recipe: str | None, overrides: Overrides) -> None:
        checkpoint, self.settings = load_model(path, recipe, overrides, ("weights",))
        self.path, self.about, self._weights = path, checkpoint.about, checkpoint.weights
        self.vocabulary = Vocabulary(self.about["words"])

    def caption(
        self, rows: Any, duration: float, *, stride: int | None = None, segments: Any = None
    ) -> list[Event]:
        """Detect and caption the events of one video, by Algorithm 2.

        Parameters
        ----------
        rows : array_like, shape (steps, feature_dim)
            The video's feature vectors.
        duration : float
            The video's length in seconds.
        stride : int, optional
            The number of frames between feature vectors. By default, that of the training data.
        segments : array_like, shape (n, 2), optional
            Starts and ends in seconds. If given, exactly these segments are captioned.

        Returns
        -------
        list of Event
            Sorted by start time, or in the order of `segments`.
        """
        features = self._wrap_array(rows, stride)
        by_video = None if segments is None else {_ARRAY_NAME: segments}
        return self.caption_videos(features, {_ARRAY_NAME: duration}, by_video)[_ARRAY_NAME]

    def localize(
        self, rows: Any, sentences: Sequence[str], duration: float, *, stride: int | None = None
    ) -> list[Event]:
        """Predict the segment of one video that each sentence describes.

        Parameters
        ----------
        rows : array_like, shape (steps, feature_dim)
            The video's feature vectors.
        sentences : list of str
            The queries. Each must contain a word of the model's vocabulary.
        duration : float
            The video's length in seconds.
        stride : int, optional
            The number of frames between feature vectors. By default, that of the training data.

        Returns
        -------
        list of Event
            One for each sentence, in order and with its `score`.
        """
        features = self._wrap_array(rows, stride)
        events = self.localize_videos(features, {_ARRAY_NAME: duration}, {_ARRAY_NAME: sentences})
        return events[_ARRAY_NAME]

    def caption_videos(
        self,
        features: Features,
        seconds: Durations,
        segments: Mapping[str, Any] | None = None,
        scheduler: str | None = None,
    ) -> EventsByVideo:
        """Run `caption` on several videos of a feature file.

        Parameters
        ----------
        features : Features
            The result of `open_features`.
        seconds : mapping of str to float
            The duration of each video to caption.
        segments : mapping of str to array_like of shape (n, 2), optional
            For each video, the starts and ends to caption, in seconds.
        scheduler : str, optional
            The address of a Dask scheduler. By default, the work runs in this process.

        Returns
        -------
        dict of str to list of Event
            Each video's events.
        """
        features = self._prepare_features(features, seconds)
        bounds = _validate_segments(segments, seconds) if segments else {}
        counts = {name: len(bounds[name]) if bounds else self.settings.starts for name in seconds}
        jobs = [
            (i, {name: seconds[name] for name in names}, [bounds[name] for name in names if bounds])
            for i, names in enumerate(make_video_batches(features, counts))
        ]
        results = run_jobs(partial(self._caption_batch, features), jobs, "Captioning", scheduler)
        return {name: events for result in results for name, events in result.items()}

    def localize_videos(
        self,
        features: Features,
        seconds: Durations,
        sentences: Mapping[str, Sequence[str]],
        strict: bool = True,
    ) -> EventsByVideo:
        """Run `localize` on several videos of a feature file.

        Parameters
        ----------
        features : Features
            The result of `open_features`.
        seconds : mapping of str to float
            The duration of each video.
        sentences : mapping of str to list of str
            Each video's queries.
        strict : bool
            As in `wsdec_theano.localize`.

        Returns
        -------
        dict of str to list of Event
            For each video, one event per sentence, in order.
        """
        features = self._prepare_features(features, seconds)
        unknown, events = self._find_unknown_sentences(sentences, strict), EventsByVideo()
        counts = {name: len(group) for name, group in sentences.items()}
        for names in make_video_batches(features, counts):
            texts = [sentence for name in names for sentence in sentences[name]]
            video_index = np.repeat(np.arange(len(names)), [counts[name] for name in names])
            batch = self.read_batch(features, names)
            S, scores = localize_and_score(batch, video_index, texts, self.vocabulary)
            S[[text in unknown for text in texts]] = 0.5, 1  # The whole video.
            durations = {name: seconds[name] for name in names}
            events |= _make_events(durations, video_index, S, texts, scores.tolist())
        return events

    def read_batch(self, features: Features, videos: Sequence[str]) -> VideoBatch:
        """Read videos into a batch, for direct calls of the captioner and the localizer.

        Parameters
        ----------
        features : Features
            The result of `open_features`.
        videos : sequence of str
            The names of the videos.

        Returns
        -------
        VideoBatch
            Its video i is `videos[i]`.
        """
        return self._compiled.bind_videos(read_videos(features, videos))

    @cached_property
    def _compiled(self) -> CompiledNetwork:
        network = Network(self.settings, self.about["width"], len(self.vocabulary.words))
        set_values(network.get_named_params(), self._weights, self.path)
        self._weights = {}
        return CompiledNetwork(network)

    def _caption_batch(self, features: Features, job: tuple[int, Durations, list]) -> EventsByVideo:
        batch_index, durations, segments = job
        batch = self.read_batch(features, list(durations))
        if segments:
            return self._caption_segments(batch, durations, segments)
        initial = draw_initial_segments(len(durations), batch_index, self.settings)
        video_index, S, C, _ = find_events(batch, *initial, self.settings)
        events = _make_events(durations, video_index, S, list(map(self.vocabulary.decode, C)))
        return {name: sorted(events[name], key=lambda e: (e.start, e.end)) for name in events}

    def _caption_segments(
        self, batch: VideoBatch, durations: Durations, segments: list[np.ndarray]
    ) -> EventsByVideo:
        video_index = np.repeat(np.arange(len(segments)), list(map(len, segments)))
        bounds, names = np.concatenate(segments), list(durations)
        seconds = np.array([*durations.values()])[video_index, None]
        S = to_center_length(np.clip(np.sort(bounds) / seconds, 0, 1))
        S[:, 1] = np.maximum(S[:, 1], MIN_WIDTH)
        events = {name: list[Event]() for name in names}
        chunk_size = BATCH_STEPS // STEPS_PER_SEGMENT
        for chunk in (slice(i, i + chunk_size) for i in range(0, len(S), chunk_size)):
            captions = map(self.vocabulary.decode, batch.caption(video_index[chunk], S[chunk]))
            entries = zip(video_index[chunk], bounds[chunk].tolist(), captions, strict=True)
            for i, (start, end), sentence in entries:
                events[names[i]].append(Event(start, end, sentence))
        return events

    def _wrap_array(self, rows: Any, stride: int | None) -> Features:
        if stride is None:
            stride = TimeBase.from_metadata(self.about).source_stride or self.about["stride"]
        return make_array_features({_ARRAY_NAME: rows}, stride)

    def _prepare_features(self, features: Features, durations: Durations) -> Features:
        """Validate the features, and convert them to the model's time base."""
        for name, duration in durations.items():
            require_positive(f"the duration of {name}", 0 if duration is None else duration)
        features.validate_for_model(self.about, list(durations))
        rates = {
            name: infer_fps(features, name, duration)
            for name, duration in durations.items()
            if features.n_rows(name)
        }
        return adapt_to_model(features, self.about, rates, FRAMES_PER_STEP)

    def _find_unknown_sentences(
        self, sentences: Mapping[str, Sequence[str]], strict: bool
    ) -> set[str]:
        """Return the sentences without a known word, or raise if they are not allowed."""
        for group in sentences.values():
            require_type("sentences", group, list | tuple, "a list of sentences for each video")
        texts = [text for group in sentences.values() for text in group]
        for text in texts:
            require_type("a sentence", text, str, "a string")
        max_words = self.settings.max_sentence_words
        is_known = {text: self.vocabulary.has_known_word(text, max_words) for text in set(texts)}
        unknown = [text for text in texts if not is_known[text]]
        if unknown and (strict or 2 * len(unknown) > len(texts)):
            raise InputError(
                f"{self.path}: no word of {unknown[0][:60]!r} is in the model's vocabulary, "
                "which has only the words that occur at least twice in its training sentences "
                f"(at most {self.settings.vocabulary}); use more frequent words"
            )
        if unknown:
            logger.warning(
                "%d sentences have no word in the vocabulary; each is assigned its whole video",
                len(unknown),
            )
        return set(unknown)


def _validate_segments(segments: Mapping[str, Any], durations: Durations) -> dict[str, np.ndarray]:
    arrays, outside_count = {}, 0
    for name, duration in durations.items():
        hint = "pass an (n, 2) array of starts and ends, in seconds"
        with translate_errors(f"the segments of {name}", hint):
            bounds = np.asarray_chkfinite(segments[name], float)
            arrays[name] = bounds = bounds.reshape(len(bounds), 2)
        outside_count += ((bounds.min(axis=1) > duration) | (bounds.max(axis=1) < 0)).sum()
    # Published annotations have a few such segments. Many indicate a wrong unit or frame rate.
    if outside_count > 0.2 * (total := sum(map(len, arrays.values()))):
        raise InputError(
            f"{outside_count} of {total} segments lie outside their videos; "
            "check their unit and --fps"
        )
    return arrays


def _make_events(
    durations: Durations,
    video_index: np.ndarray,
    S: np.ndarray,
    sentences: list[str],
    scores: Sequence[float] = (),
) -> EventsByVideo:
    names, events = list(durations), {name: list[Event]() for name in durations}
    seconds = np.array([*durations.values()])[video_index, None]
    bounds = np.round(to_clipped_bounds(S) * seconds, 3).tolist()
    for i, (start, end), sentence, score in zip_longest(video_index, bounds, sentences, scores):
        events[names[i]].append(Event(start, end, sentence, score=score))
    return events
