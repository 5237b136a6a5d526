"""A loaded DAPs model, which proposes and detects on arrays and on feature files."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial
from numbers import Real
from typing import Any

from lasagne_daps.common.errors import InputError, logger, require_type
from lasagne_daps.common.features import Features, make_array_features
from lasagne_daps.common.features.time_base import adapt_to_model
from lasagne_daps.common.files import PathLike
from lasagne_daps.common.model_cache import CachedModel
from lasagne_daps.common.parallel import group_by_size, run_jobs
from lasagne_daps.common.runs.settings import Overrides
from lasagne_daps.detection.postprocessing import Detector, build_detector
from lasagne_daps.evaluation.proposal_files import Proposals, VideoProposals
from lasagne_daps.inference.checkpoint_io import load_model
from lasagne_daps.inference.proposer import Proposer, build_proposer
from lasagne_daps.model.windows import describe_skipped_videos

FRAMES_PER_JOB = 400_000

ProposalsByVideo = dict[str, VideoProposals]
Job = Callable[[Features, list[str]], ProposalsByVideo]


class Model(CachedModel):
    """A trained DAPs model. Create one with `load`.

    Parameters
    ----------
    path, recipe, overrides
        See `load`.

    Attributes
    ----------
    settings : Settings
        The settings that the model runs with.
    about : dict
        The checkpoint's metadata, such as its recipe, features and labels. See docs/models.md.
    """

    def __init__(self, path: PathLike, recipe: str | None, overrides: Overrides) -> None:
        self.path = path
        self._checkpoint, self.settings = load_model(path, recipe, overrides)
        self.about = self._checkpoint.about

    def propose(self, rows: Any, stride: int) -> VideoProposals:
        """Propose action segments in one video.

        Parameters
        ----------
        rows : array-like, shape (time steps, feature dimension)
            The video's feature vectors.
        stride : int
            The frames from one feature vector to the next.

        Returns
        -------
        VideoProposals
            `segments`, shape (n, 2), are first and last frames. `scores`, shape (n,), are in
            descending order.
        """
        features = make_array_features({"video": rows}, stride)
        proposals, converted = self._run_on_array(self._propose_group, features)
        return _restore_frames(proposals, features, converted, "video")

    def propose_videos(
        self, features: Features, videos: Sequence[str] | None = None, scheduler: str | None = None
    ) -> Proposals:
        """Propose action segments in the videos of a feature file.

        Parameters
        ----------
        features : Features
            A result of `open_features`.
        videos : sequence of str, optional
            The names of the videos. The default is all videos in `features`.
        scheduler : str, optional
            The address of a Dask scheduler to run on. The default is the current process.

        Returns
        -------
        Proposals
            `videos` maps each name to its `VideoProposals`, in frames and by descending score.
        """
        return self._run_on_videos(self._propose_group, features, videos, scheduler)

    def detect(self, rows: Any, stride: int, fps: float) -> VideoProposals:
        """Detect labeled segments in one video.

        Parameters
        ----------
        rows : array-like, shape (time steps, feature dimension)
            The video's feature vectors.
        stride : int
            The frames from one feature vector to the next.
        fps : float
            The video's frames per second.

        Returns
        -------
        VideoProposals
            `segments`, shape (n, 2), are in seconds. `labels` and `scores` have shape (n,), and
            the scores are in descending order. Detections that score below `about["min_score"]`
            are mostly duplicates and false positives, which are included because they raise mAP.
        """
        require_type("fps", fps, Real, "the video's frames per second")
        features = make_array_features({"video": rows}, stride, fps)
        detections, converted = self._run_on_array(self._detect_group, features)
        return replace(detections, segments=detections.segments / converted.fps("video"), fps=fps)

    def detect_videos(
        self, features: Features, videos: Sequence[str] | None = None, scheduler: str | None = None
    ) -> Proposals:
        """Detect labeled segments in the videos of a feature file.

        Parameters
        ----------
        features, videos, scheduler
            See `propose_videos`.

        Returns
        -------
        Proposals
            `videos` maps each name to its `VideoProposals`, in frames and with `labels`.
        """
        return self._run_on_videos(self._detect_group, features, videos, scheduler)

    @cached_property
    def detector(self) -> Detector:
        """The stage that labels proposals. A model without a classifier has one class."""
        return build_detector(self._checkpoint, self.settings, self.path)

    @cached_property
    def proposer(self) -> Proposer:
        """The compiled network."""
        return build_proposer(self._checkpoint, self.settings, self.path)

    def _propose_group(self, features: Features, videos: list[str]) -> ProposalsByVideo:
        return self.proposer.propose(features, videos)

    def _detect_group(self, features: Features, videos: list[str]) -> ProposalsByVideo:
        return {
            video: self.detector(features, video, proposals)
            for video, proposals in self._propose_group(features, videos).items()
        }

    def _run_on_array(self, job: Job, features: Features) -> tuple[VideoProposals, Features]:
        converted, _ = self._prepare_features(features, features.names)
        return job(converted, features.names)["video"], converted

    def _run_on_videos(
        self, job: Job, features: Features, videos: Any, scheduler: str | None
    ) -> Proposals:
        require_type("features", features, Features, "the result of open_features")
        require_type("scheduler", scheduler, str | None, "a Dask scheduler's address")
        names = features.names if videos is None else videos
        if (
            isinstance(names, str)
            or not isinstance(names, Collection)
            or not all(isinstance(name, str) for name in names)
        ):
            raise InputError(f"videos is {names!r:.60}; give a list of video names")
        converted, notes = self._prepare_features(features, list(names))
        groups = group_by_size(names, converted.n_frames, FRAMES_PER_JOB)
        merged = {
            video: _restore_frames(proposals, features, converted, video)
            for result in run_jobs(partial(job, converted), groups, "Proposing", scheduler)
            for video, proposals in result.items()
        }
        synthetic = features.synthetic or self.about["synthetic"]
        return Proposals(merged, "frames", synthetic, notes=notes)

    def _prepare_features(
        self, features: Features, videos: list[str]
    ) -> tuple[Features, tuple[str, ...]]:
        """Return validated features in the model's time base, and a note on any skipped videos."""
        features.validate_for_model(self.about, videos)
        rates = {video: features.fps(video) for video in videos}
        features = adapt_to_model(features, self.about, rates, self.settings.spacing)
        if note := describe_skipped_videos(features, videos, self.settings):
            logger.warning(note)
        return features, (note,) if note else ()


def _restore_frames(
    proposals: VideoProposals, source: Features, converted: Features, video: str
) -> VideoProposals:
    """Convert `proposals` from the frames of `converted` to those of `source`."""
    if converted is source:
        return proposals
    segments = (proposals.segments / converted.get_frame_scale(video)).round().astype(int)
    segments = segments.clip(0, source.n_frames(video) - 1)
    return replace(proposals, segments=segments, fps=source.fps(video))


def load(
    path: PathLike, recipe: str | None = None, overrides: Overrides = "", device: str | None = None
) -> Model:
    """Load a DAPs model.

    The model is cached until its file changes, and is compiled on first use.

    Parameters
    ----------
    path : path-like
        A checkpoint, or an `.npz` file in the authors' layout.
    recipe : {"paper", "released", "tuned"}, optional
        Use this recipe's inference settings. The default is the settings stored in the model.
    overrides : str or mapping
        Inference settings to change, such as "nms=0.5" or {"nms": 0.5}. See `load_model`.
    device : {"cpu", "cuda"}, optional
        The default is the currently selected device.

    Returns
    -------
    Model

    Examples
    --------
    Train a small model on the synthetic data set, and run it on an array:

    >>> import tempfile
    >>> import lasagne_daps as daps
    >>> directory = tempfile.TemporaryDirectory()
    >>> run = daps.open_run(overrides="width=8 K=8 epochs=1", folder=directory.name)
    >>> model = daps.load(daps.train(run), overrides="nms=0.5")
    >>> with daps.open_features(run.data.features) as features:
    ...     vectors = features.read("synthetic_test_00")
    >>> proposals = model.propose(vectors, stride=8)
    >>> proposals.segments.shape == (len(proposals.scores), 2)
    True
    >>> directory.cleanup()
    """
    return Model.open(path, recipe, overrides, device)


def propose(
    model: PathLike,
    features: Features,
    videos: Sequence[str] | None = None,
    *,
    recipe: str | None = None,
    overrides: Overrides = "",
    device: str | None = None,
    scheduler: str | None = None,
) -> Proposals:
    """Load a model, and propose action segments in the videos of a feature file.

    Parameters
    ----------
    model : path-like
        A checkpoint, or an `.npz` file in the authors' layout.
    features : Features
        A result of `open_features`.
    videos : sequence of str, optional
        The names of the videos. The default is all videos in `features`.
    recipe, overrides, device
        See `load`.
    scheduler : str, optional
        The address of a Dask scheduler to run on. The default is the current process.

    Returns
    -------
    Proposals
        `videos` maps each name to its `VideoProposals`: `segments`, shape (n, 2), as first and
        last frames, and descending `scores`, shape (n,).
    """
    return load(model, recipe, overrides, device).propose_videos(features, videos, scheduler)


def detect(
    model: PathLike,
    features: Features,
    videos: Sequence[str] | None = None,
    *,
    recipe: str | None = None,
    overrides: Overrides = "",
    device: str | None = None,
    scheduler: str | None = None,
) -> Proposals:
    """Load a model, and detect labeled segments in the videos of a feature file.

    Parameters
    ----------
    model, features, videos, recipe, overrides, device, scheduler
        See `propose`.

    Returns
    -------
    Proposals
        As for `propose`. Each video also has `labels`, shape (n,).
    """
    return load(model, recipe, overrides, device).detect_videos(features, videos, scheduler)
