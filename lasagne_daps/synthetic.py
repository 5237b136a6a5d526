"""A small seeded data set with learnable actions, used when no data is given."""

from pathlib import Path

import numpy as np

from lasagne_daps.common.features import write_features
from lasagne_daps.common.files import write_text
from lasagne_daps.common.runs.datasets import SYNTHETIC, Dataset

FEATURE_DIM, STRIDE, FPS, N_CLASSES = 32, 8, 30, 5
VIDEO_COUNTS = {"train": 100, "test": 20}


def write_synthetic_dataset(directory: Path) -> Dataset:
    """Write the data set to `directory`, unless its files exist.

    The features are Gaussian noise, to which each action adds a vector specific to its class.
    """
    annotation_paths = {split: directory / f"{split}.txt" for split in VIDEO_COUNTS}
    features_path = directory / "features.hdf5"
    if not all(path.exists() for path in (features_path, *annotation_paths.values())):
        rng = np.random.default_rng(0)
        class_vectors = rng.standard_normal((N_CLASSES, FEATURE_DIM))
        with write_features(features_path, stride=STRIDE, synthetic=True) as writer:
            for split, count in VIDEO_COUNTS.items():
                lines = ["video-name f-init f-end frame-rate label-idx"]
                for name in (f"synthetic_{split}_{i:02}" for i in range(count)):
                    vectors, actions = _generate_video(class_vectors, rng)
                    writer.add(name, [vectors], fps=FPS, n_frames=len(vectors) * STRIDE)
                    lines += [f"{name} {a} {b} {FPS} {label}" for a, b, label in actions]
                write_text(annotation_paths[split], "\n".join(lines) + "\n")
    train, test = annotation_paths.values()
    return Dataset(SYNTHETIC, features_path, None, train, test)


def _generate_video(
    class_vectors: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, list[tuple]]:
    """Return one video's feature vectors, and its actions as (first frame, last frame, class)."""
    n_vectors = rng.integers(200, 500)
    vectors = 0.5 * rng.standard_normal((n_vectors, FEATURE_DIM))
    vectors += 0.2 * rng.standard_normal(FEATURE_DIM)
    centers, actions, last = np.arange(n_vectors) * STRIDE + STRIDE, list[tuple](), 0
    while True:
        first = last + rng.integers(60, 600)
        last, label = first + rng.integers(50, 320), rng.integers(N_CLASSES)
        if last >= n_vectors * STRIDE:
            return vectors.astype(np.float32), actions
        vectors[(centers >= first) & (centers <= last)] += class_vectors[label]
        actions.append((first, last, label))
