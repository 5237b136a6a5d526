"""The K anchor segments L of section 2.2: k-means on the actions inside training windows."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from lasagne_daps.common.errors import logger
from lasagne_daps.common.features import Features
from lasagne_daps.common.files import PathLike, write_atomically
from lasagne_daps.common.segments import to_center_length
from lasagne_daps.evaluation.proposal_files import Proposals, VideoProposals
from lasagne_daps.inference.checkpoint_io import load_model, read_authors_anchors
from lasagne_daps.inference.decoding import decode_segments
from lasagne_daps.model.step_inputs import gather_inputs
from lasagne_daps.model.windows import (
    Windows,
    generate_sliding_windows,
    is_inside_window,
    split_windows,
)
from lasagne_daps.recipes import Settings
from lasagne_daps.training.dataset import TrainingSet
from lasagne_daps.training.sampling import sample_windows_evenly
from lasagne_daps.training.targets import find_overlapping_actions

# More points would slow k-means down without changing its centers.
MAX_POINTS = 100_000
# The settings on which the anchors and their recall upper bound depend.
ANCHOR_SETTINGS = (
    *("T", "N", "K", "anchors", "seed", "step_input", "training_windows", "scales"),
    *("window_stride", "end_of_video", "decoding"),
)


def collect_contained_actions(
    windows: Sequence[Windows], actions: Mapping[str, np.ndarray], settings: Settings
) -> np.ndarray:
    """Return the (center, length) of each action relative to each window that fully contains it."""
    contained = [np.zeros((0, 2))]
    for group in split_windows(windows):
        segments = find_overlapping_actions([group], actions, settings)
        contained.append(segments[is_inside_window(segments)])
    points = np.concatenate(contained)
    chosen = np.random.default_rng(settings.seed).permutation(len(points))[:MAX_POINTS]
    return to_center_length(points[chosen])


def cluster_anchors(points: np.ndarray, n_actions: int, settings: Settings) -> np.ndarray:
    """Cluster (center, length) `points` into (K, 2) anchors, sorted by center."""
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import StandardScaler
    from threadpoolctl import threadpool_limits

    if min(n_actions, len(np.unique(points, axis=0))) < settings.K:
        points = _augment_points(points, settings)
    scaler = StandardScaler().fit(points)
    # Multithreaded sums are not deterministic.
    with threadpool_limits(1):
        kmeans = KMeans(settings.K, n_init=2, random_state=settings.seed)
        kmeans.fit(scaler.transform(points))
    anchors = scaler.inverse_transform(kmeans.cluster_centers_).astype(np.float32)
    return anchors[np.argsort(anchors[:, 0], kind="stable")]


def _augment_points(points: np.ndarray, settings: Settings) -> np.ndarray:
    """Sample 32 K segments with random centers, and 0.5 to 2 times the lengths in `points`."""
    rng, n = np.random.default_rng(settings.seed), 32 * settings.K
    length = rng.choice(points[:, 1] if len(points) else [0.5], n) * 2 ** rng.uniform(-1, 1, n)
    length = np.minimum(length, rng.uniform(0.9, 1, n))
    return np.stack([rng.uniform(length / 2, 1 - length / 2), length], axis=1)


def make_grid_anchors(K: int) -> np.ndarray:
    """Return (K, 2) data-independent anchors, spaced evenly over the segments inside a window."""
    n_levels = int(np.ceil(np.sqrt(K)))
    # From the longest length to the shortest, the levels have about 1, 3, 5, ... anchors.
    edges = np.unique(np.round(K * (np.arange(n_levels + 1) / n_levels) ** 2).astype(int))
    anchors = []
    for level, count in enumerate(np.diff(edges)):
        length = 1 - (level + 0.5) / (len(edges) - 1)
        anchors += [(length / 2 + (1 - length) * (i + 0.5) / count, length) for i in range(count)]
    return np.array(sorted(anchors), np.float32)


def choose_anchors(points: np.ndarray, data: TrainingSet) -> np.ndarray:
    """Return the anchors of the initial model, if it has any, or else compute them."""
    settings, initial_model = data.plan.settings, data.plan.initial_model
    if initial_model:
        checkpoint, _ = load_model(initial_model, None, settings.get_network_settings())
        if checkpoint.weights["anchors"].any():
            return checkpoint.weights["anchors"]
        if (anchors := read_authors_anchors(initial_model, settings.K)) is not None:
            return anchors
    if settings.anchors == "grid":
        anchors = make_grid_anchors(settings.K)
    else:
        anchors = cluster_anchors(points, sum(map(len, data.plan.actions.values())), settings)
    return _assign_to_outputs(anchors, initial_model, data) if initial_model else anchors


def _assign_to_outputs(anchors: np.ndarray, model: PathLike, data: TrainingSet) -> np.ndarray:
    """Reorder `anchors` so that anchor k is close to the mean segment of `model`'s output k."""
    from scipy.optimize import linear_sum_assignment

    from lasagne_daps.inference.proposer import load_proposer

    logger.info("%s has no anchors; each output gets a new anchor near its mean segment", model)
    settings = data.plan.settings
    proposer = load_proposer(model, settings.get_network_settings() | {"engine": settings.engine})
    inputs = gather_inputs(data.features, sample_windows_evenly(data.windows), settings)
    location, _ = proposer.forward(*inputs)
    distances = ((location.mean(axis=0).reshape(-1, 1, 2) - anchors) ** 2).sum(axis=2)
    return anchors[linear_sum_assignment(distances)[1]]


def propose_anchors(
    anchors: np.ndarray, features: Features, videos: Iterable[str], settings: Settings
) -> Proposals:
    """Propose every anchor of every sliding window, all with a score of 0."""
    proposals = {}
    for video in videos:
        batch = list(generate_sliding_windows(features, video, settings))
        location = np.tile(anchors.reshape(1, -1), (sum(len(group.starts) for group in batch), 1))
        n_frames = [features.n_frames(video)] * len(batch)
        segments = decode_segments(location, batch, n_frames, settings).reshape(-1, 2)
        proposals[video] = VideoProposals(segments, np.zeros(len(segments)), features.fps(video))
    return Proposals(proposals, "frames", features.synthetic)


def plot_anchors(anchors: np.ndarray, points: np.ndarray, title: str, path: PathLike) -> None:
    """Plot the anchors over a sample of the (center, length) `points` of the actions."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.scatter(points[:5000, 0], points[:5000, 1], s=3, color="0.75", label="actions in windows")
    axes.scatter(anchors[:, 0], anchors[:, 1], s=25, color="C3", label="anchors")
    axes.set(xlabel="center / T", ylabel="length / T", xlim=(0, 1), ylim=(0, 1))
    axes.set_title(title, parse_math=False)
    axes.legend()
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=150)
