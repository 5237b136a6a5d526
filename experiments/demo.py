"""`make demo`: write the results, subtitles and a timeline for one video, with either model."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from lasagne_daps.cli import main as daps_cli
from lasagne_daps.common.cli import (
    Arguments,
    Parser,
    add_device_argument,
    add_encoder_arguments,
    add_pca_argument,
    add_settings_arguments,
)
from lasagne_daps.common.errors import InputError, translate_errors
from lasagne_daps.common.runs.checkpoints import read_arrays
from wsdec_theano.cli import main as wsdec_cli

# `make features VIDEOS=... TRAIN=...` writes its PCA basis here.
FITTED_PCA = Path("runs/features.pca.hdf5")
REQUIRED = {
    "video": "VIDEO=, the video file",
    "model": "MODEL=, a model that was trained on videos",
}
FORWARDED_OPTIONS = ("video", "weights", "model", "mean", "pca", "recipe", "device")


def run_demo(arguments: Arguments) -> None:
    """Call `daps detect`, `daps propose` or `wsdec caption`, depending on the model."""
    if missing := [hint for name, hint in REQUIRED.items() if not getattr(arguments, name)]:
        raise InputError(f"give {'; '.join(missing)} (see docs/own-videos.md)")
    arrays = read_arrays(arguments.model, ("header", "pca/"))
    with translate_errors(arguments.model, "give the model.npz of a run"):
        header = json.loads(arrays["header"].tobytes()) if "header" in arrays else {}
    metadata = header.get("about", {})
    if metadata.get("basis") and not (arguments.pca or "pca/U" in arrays) and FITTED_PCA.exists():
        arguments.pca = FITTED_PCA  # Safe, because a model rejects any basis but its own.

    stem = Path(arguments.output_directory, Path(arguments.video).stem)
    outputs = [f"{stem}{suffix}" for suffix in (".json", ".vtt", ".html")]
    argv = [
        f"--{name}={value}" for name in FORWARDED_OPTIONS if (value := getattr(arguments, name))
    ]
    argv += [f"--set={' '.join(arguments.set)}", "--out", *outputs]
    if header.get("kind") == "wsdec":
        status = wsdec_cli.main(["caption", *argv])
    else:
        status = daps_cli.main(["detect" if metadata.get("labels") else "propose", *argv])
    if status:
        sys.exit(status)
    print(*outputs, sep="\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the demo, and return the exit status."""
    parser = Parser(prog="make demo", description=__doc__)
    parser.add_argument("--video", help="the video file")
    parser.add_argument("--model", help="a model that was trained on videos")
    add_encoder_arguments(parser)
    add_pca_argument(parser)
    add_settings_arguments(parser)
    add_device_argument(parser)
    parser.add_argument(
        "--folder", dest="output_directory", default="runs/demo", help="the output directory"
    )
    parser.set_defaults(handler=run_demo)
    return parser.run(argv)


if __name__ == "__main__":
    sys.exit(main())
