"""Small data sets and settings for fast tests, and helpers that run the commands."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import lasagne_daps as daps
from lasagne_daps.common.runs.checkpoints import read_arrays

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
DAPS_OVERRIDES = "T=128 N=8 K=4 width=8 batch=64 epochs=2 validation=0.25 window_stride=32"
WSDEC_OVERRIDES = (
    "width=8 pretrain_epochs=1 epochs=2 batch=4 pretrain_batch=4 anchor_batch=4 max_words=5"
)
SENTENCES = ("A dog runs.", "the cat, sleeps", "a cat runs.")


def write_dataset(directory, n_videos=8, seed=0):
    """Write features at stride 16, and training and test annotations with sentences."""
    rng, videos = np.random.default_rng(seed), {}
    directory.mkdir(parents=True, exist_ok=True)
    with daps.write_features(directory / "features.hdf5", stride=16) as writer:
        for name in (f"clip{i}" for i in range(n_videos + 2)):
            vectors = rng.standard_normal((40, 6))
            first = np.array([2, 14, 26]) + rng.integers(0, 6, 3)
            bounds = np.stack([first, first + rng.integers(2, 7, 3)], axis=1)
            for label, (start, end) in enumerate(bounds):
                vectors[start:end, label] += 3
            writer.add(name, [vectors], fps=32)
            videos[name] = {
                "duration": 20,
                "timestamps": (bounds / 2).tolist(),
                "sentences": SENTENCES,
            }
    items = list(videos.items())
    for split, selected in {"train": items[:n_videos], "test": items[n_videos:]}.items():
        (directory / f"{split}.json").write_text(json.dumps(dict(selected)))
    files = {name: directory / f"{name}.json" for name in ("train", "test")}
    return daps.Dataset(features=directory / "features.hdf5", fps=32, **files)


def make_run_arguments(data, settings, directory):
    """Return the command-line arguments of a run."""
    files = ["--features", data.features, "--train", data.train, "--test", data.test]
    return list(map(str, [*files, "--fps", "32", "--set", settings, "--run", directory]))


def run_command(*arguments, **options):
    """Run an installed command and capture its output."""
    arguments = [str(BIN / arguments[0]), *map(str, arguments[1:])]
    return subprocess.run(arguments, capture_output=True, text=True, timeout=200, **options)


def models_equal(a, b):
    first, second = (read_arrays(path, ("weights", "state")) for path in (a, b))
    return first.keys() == second.keys() and all(np.array_equal(first[k], second[k]) for k in first)


def capture_error(capsys, main, *arguments):
    """Run a command that must fail, and return its one-line error message."""
    capsys.readouterr()
    assert main(list(map(str, arguments))) == 1
    progress = ("Preparing", "Epoch", "4 anchors", "Read ", "  ", "Encoding ", "Expected encoding")
    (line,) = [s for s in capsys.readouterr().err.splitlines() if not s.startswith(progress)]
    return line


def run_make(target, **variables):
    """Run a `make` target with the environment that runs the tests, installing nothing."""
    arguments = [
        f"{name}={value}" for name, value in (variables | {"BIN": BIN, "READY": ""}).items()
    ]
    parent_make_variables = ("MAKEFLAGS", "MAKELEVEL")
    environment = {
        name: value for name, value in os.environ.items() if name not in parent_make_variables
    }
    return subprocess.run(
        ["make", target, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True
    )
