"""A small, seeded synthetic data set, which a run uses when it is given no data.

Events occur at random positions, and each event's sentence is determined by its features.
"""

from pathlib import Path

import numpy as np

from lasagne_daps.common.features import write_features
from lasagne_daps.common.files import write_json
from lasagne_daps.common.runs.datasets import SYNTHETIC, Dataset
from wsdec_theano.recipes import FRAMES_PER_STEP

FEATURE_DIM, FPS = 32, 32
VIDEO_COUNTS = {"train": 640, "test": 100}
EVENT_SENTENCES = (
    "a dog chases the ball",
    "a woman plays the violin",
    "two boys climb a tree",
    "the chef slices onions",
    "an old man reads his newspaper",
    "people dance on stage",
    "a girl rides her horse",
    "someone paints a fence",
)


def write_synthetic_dataset(directory: Path) -> Dataset:
    """Write the features and annotations to `directory`, unless they already exist."""
    paths = {split: directory / f"{split}.json" for split in VIDEO_COUNTS}
    features = directory / "features.hdf5"
    if not all(path.exists() for path in (features, *paths.values())):
        rng = np.random.default_rng(0)
        vectors = rng.standard_normal((len(EVENT_SENTENCES) + 1, FEATURE_DIM))
        with write_features(features, stride=FRAMES_PER_STEP, synthetic=True) as writer:
            for split, count in VIDEO_COUNTS.items():
                annotations = {}
                for name in (f"synthetic_{split}_{i:03}" for i in range(count)):
                    x, annotations[name] = _generate_video(vectors, rng)
                    writer.add(name, [x], fps=FPS, n_frames=len(x) * FRAMES_PER_STEP)
                write_json(paths[split], annotations, indent=None)
    return Dataset(SYNTHETIC, features, None, paths["train"], paths["test"])


def _generate_video(vectors: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, dict]:
    """Generate the features and annotation of three or four events, separated by random gaps.

    The features are Gaussian noise, plus the class's vector during each event, plus a linear drift
    along `vectors[-1]` that simulates a change in lighting.
    """
    classes = rng.choice(len(EVENT_SENTENCES), rng.integers(3, 5), replace=False)
    lengths, gaps = rng.integers(3, 5, len(classes)), rng.integers(0, 6, len(classes) + 1)
    gaps[[0, -1]] += [1, 3]
    ends = np.cumsum(lengths + gaps[:-1])
    steps = ends[-1] + gaps[-1]
    x = rng.standard_normal((steps, FEATURE_DIM)) + np.outer(np.linspace(-4, 4, steps), vectors[-1])
    for event_class, length, end in zip(classes, lengths, ends, strict=True):
        x[end - length : end] += 8 * vectors[event_class]
    return x.astype(np.float32), {
        "duration": steps * FRAMES_PER_STEP / FPS,
        "timestamps": (np.stack([ends - lengths, ends], axis=1) * FRAMES_PER_STEP / FPS).tolist(),
        "sentences": [f"{EVENT_SENTENCES[event_class]}." for event_class in classes],
    }
