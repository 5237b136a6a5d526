"""Argument parsing and error reporting shared by the `daps` and `wsdec` commands."""

import argparse
import io
import logging
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from lasagne_daps.common.errors import InputError, logger
from lasagne_daps.common.files import write_json
from lasagne_daps.common.malloc import tune_malloc
from lasagne_daps.common.runs.datasets import NAMED_DATASETS, SYNTHETIC, Dataset
from lasagne_daps.common.runs.options import RunOptions

Arguments = argparse.Namespace
Handler = Callable[[Arguments], object]


class StoreOnce(argparse.Action):
    """Store one value and reject a second, where argparse would silently keep the last."""

    def __call__(self, parser: Any, namespace: Arguments, value: Any, flag: Any = None) -> None:
        """Store `value`, unless the option already has another."""
        if getattr(namespace, self.dest) not in (None, value):
            parser.error(f"{flag} is given twice, and takes one value")
        setattr(namespace, self.dest, value)


class _RepeatFilter(logging.Filter):
    """Drop repeats of a record with `print_once`: a command may read one file several times."""

    def __init__(self) -> None:
        super().__init__()
        self._printed: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        is_new = record.getMessage() not in self._printed
        if getattr(record, "print_once", False):
            self._printed.add(record.getMessage())
        return is_new


class Parser(argparse.ArgumentParser):
    """An argument parser with subcommands, which reports each error in one line."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._commands: Any = None

    def add_command(self, name: str, handler: Handler, *, trains: bool = False) -> "Parser":
        """Add a subcommand whose help text is the docstring of `handler`, and return its parser.

        A command that `trains` tunes `malloc` first. This changes the whole process, so only
        commands do it, and never the library.
        """
        self._commands = self._commands or self.add_subparsers(required=True, metavar="COMMAND")
        parser = self._commands.add_parser(name, help=handler.__doc__, description=handler.__doc__)
        parser.set_defaults(handler=handler, trains=trains)
        return parser

    def add_argument(self, *flags: str, **options: Any) -> argparse.Action:
        """Add an option. A repeated list option extends the list instead of replacing it."""
        if options.get("nargs") == "+":
            options.setdefault("action", "extend")
        return super().add_argument(*flags, **options)

    def error(self, message: str) -> NoReturn:
        """Exit with status 2 and a one-line message."""
        self.exit(2, f"{self.prog}: {message}; see `{self.prog} --help`\n")

    def run(self, argv: Sequence[str] | None = None) -> int:
        """Run the handler that `argv` selects, and return the exit status."""
        arguments = self.parse_args(argv)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        if getattr(arguments, "trains", False):
            tune_malloc()
        log_handler = logging.StreamHandler()
        log_handler.addFilter(_RepeatFilter())
        logger.addHandler(log_handler)
        logger.setLevel(logging.INFO)
        try:
            arguments.handler(arguments)
        except (InputError, OSError) as error:
            print(f"{self.prog}: {error}", file=sys.stderr)
            return 1
        except MemoryError:
            print(f'{self.prog}: out of memory; lower SET="batch=..."', file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            print(f"{self.prog}: interrupted; run the same command to resume", file=sys.stderr)
            return 130
        finally:
            logger.removeHandler(log_handler)
        return 0


def add_feature_arguments(parser: Parser) -> None:
    """Add `--features`, and the options that describe the features."""
    parser.add_argument("--features", help="an HDF5 file, or a directory of .npy files")
    add_stride_argument(parser)
    parser.add_argument(
        "--time-axis",
        choices=("stride", "duration"),
        help="what sets the feature vectors' times, if the stride and the durations disagree",
    )
    parser.add_argument(
        "--same-encoder",
        action="store_true",
        default=None,
        help="accept features whose statistics differ from the model's training features",
    )


def add_stride_argument(parser: Parser) -> None:
    """Add `--feature-stride`."""
    parser.add_argument(
        "--feature-stride",
        type=int,
        help="frames between feature vectors, if the features do not record it",
    )


def add_table_arguments(parser: Parser) -> None:
    """Add `--unit` and `--columns`, which say how to read an annotation file."""
    parser.add_argument(
        "--unit", help="seconds, frames, milliseconds or fractions, if a file does not state it"
    )
    parser.add_argument("--columns", help='column names to read: "video=clip start=from end=to"')


def add_label_arguments(parser: Parser) -> None:
    """Add `--label-map` and `--point-length`."""
    add = parser.add_argument
    add("--label-map", action=StoreOnce, help='new label names: "7=Diving 9=Golf", or a file')
    add("--point-length", type=float, help="seconds to give each point event (default: omit them)")


def add_fps_argument(parser: Parser) -> None:
    """Add `--fps`."""
    parser.add_argument("--fps", type=float, help="the frame rate, if no file states it")


def add_subset_argument(parser: Parser) -> None:
    """Add `--subset`."""
    parser.add_argument("--subset", help="the subset of the annotation file to read")


def add_annotation_arguments(parser: Parser, *, required: bool = False) -> None:
    """Add `--annotations` and `--subset`."""
    parser.add_argument(
        "--annotations", action=StoreOnce, required=required, help="a table, JSON or subtitles"
    )
    add_subset_argument(parser)


def add_split_arguments(parser: Parser) -> None:
    """Add the options that name the training and test annotations, and say how to read them."""
    add = parser.add_argument
    add("--train", nargs="+", default=[], help="training annotations")
    add("--test", nargs="+", default=[], help="test annotations")
    add("--train-subset", help="the subset of the training annotations to read")
    add("--test-subset", help="the subset of the test annotations to read")
    add_table_arguments(parser)
    add_label_arguments(parser)


def add_dataset_arguments(parser: Parser) -> None:
    """Add the options that `make_dataset` reads."""
    names = ", ".join([SYNTHETIC, *NAMED_DATASETS])
    parser.add_argument("--dataset", help=f"a named data set: {names}")
    add_feature_arguments(parser)
    add_split_arguments(parser)
    add_fps_argument(parser)


def add_set_argument(parser: Parser) -> None:
    """Add `--set`."""
    parser.add_argument(
        "--set", action="append", default=[], help='settings to override: "key=value ..."'
    )


def add_settings_arguments(parser: Parser) -> None:
    """Add `--recipe` and `--set`."""
    parser.add_argument("--recipe", help="a recipe that the `settings` command lists")
    add_set_argument(parser)


def add_device_argument(parser: Parser) -> None:
    """Add `--device`."""
    parser.add_argument("--device", default="cpu", help="cpu (the default) or cuda")


def add_scheduler_argument(parser: Parser) -> None:
    """Add `--scheduler`."""
    parser.add_argument("--scheduler", help="the address of a Dask scheduler to run on")


def add_seed_argument(parser: Parser) -> None:
    """Add `--seed`."""
    parser.add_argument("--seed", type=int, help="the random seed (default: 0)")


def add_model_argument(parser: Parser) -> None:
    """Add a required `--model`."""
    parser.add_argument("--model", required=True, help="a model file")


def add_json_argument(parser: Parser) -> None:
    """Add `--json`."""
    parser.add_argument("--json", help="also write the scores to this JSON file")


def add_encoder_arguments(parser: Parser) -> None:
    """Add `--weights` and `--mean`."""
    parser.add_argument("--weights", help="C3D's weight file, or a directory with DINOv2's")
    parser.add_argument("--mean", help="C3D's mean volume")


def add_pca_argument(parser: Parser) -> None:
    """Add `--pca`."""
    parser.add_argument("--pca", help="a PCA file to project the encoder's features with")


def add_training_arguments(parser: Parser) -> None:
    """Add the options that say how to train, and into which directory."""
    add = parser.add_argument
    add("--config", action=StoreOnce, help="a TOML file of options, which the others override")
    add_settings_arguments(parser)
    add("--seed", nargs="+", default=[], help="the random seed (default: 0), or several to compare")
    add("--sweep", nargs="+", default=[], help='settings to compare: "width=64/128 ..."')
    add("--epochs", type=int, help="the number of epochs; more continue a run")
    add("--device", help="cpu (the default) or cuda")
    add("--threads", type=int, help="threads of each run (default: all cores, or 1 in a sweep)")
    add("--run", help="the run directory (default: one under runs/)")


def add_video_run_arguments(parser: Parser) -> None:
    """Add the options of `daps detector` and `wsdec captioner`."""
    parser.add_argument("--videos", help="a directory of videos, or one video")
    add_encoder_arguments(parser)
    add_split_arguments(parser)
    add_fps_argument(parser)
    add_stride_argument(parser)
    add_training_arguments(parser)
    add_scheduler_argument(parser)
    parser.add_argument("--init", help="start training from this model file")


def add_run_arguments(parser: Parser) -> None:
    """Add the options that `get_run_options` reads."""
    add_dataset_arguments(parser)
    add_training_arguments(parser)
    parser.add_argument("--model", help="evaluate this model file instead of training one")
    parser.add_argument("--init", help="start training from this model file")


def add_inference_arguments(parser: Parser) -> None:
    """Add the options that name a model and the features or video to run it on."""
    add_model_argument(parser)
    add_feature_arguments(parser)
    parser.add_argument("--video", action=StoreOnce, help="a video file, instead of --features")
    parser.add_argument("--name", action=StoreOnce, help="process only this video")
    add_encoder_arguments(parser)
    add_pca_argument(parser)
    add_annotation_arguments(parser)
    add_table_arguments(parser)
    add_fps_argument(parser)
    add_settings_arguments(parser)
    add_device_argument(parser)


def make_dataset(arguments: Arguments) -> Dataset:
    """Return the data set that a command's options describe."""
    names = "features", "fps", "unit", "train_subset", "test_subset", "columns", "label_map"
    return Dataset(
        name=vars(arguments).get("dataset") or "",
        stride=arguments.feature_stride,
        train=arguments.train,
        test=tuple(arguments.test),
        **_select_present(arguments, *names, "point_length", "time_axis", "same_encoder"),
    )


def get_run_options(arguments: Arguments) -> RunOptions:
    """Convert the options of `add_run_arguments` or `add_video_run_arguments`."""
    if vars(arguments).get("model") and (arguments.train or arguments.train_subset):
        flag = "--train" if arguments.train else "--train-subset"
        raise InputError(
            f"{flag} has no effect with --model, which is only evaluated; leave it out, or give "
            "the model as INIT= (--init)"
        )
    return RunOptions(
        make_dataset(arguments),
        settings=" ".join(arguments.set),
        seeds=" ".join(arguments.seed).replace(",", " ").split(),
        sweep=" ".join(arguments.sweep),
        evaluator_version=vars(arguments).get("version"),
        **_select_present(arguments, "recipe", "epochs", "device", "threads", "run", "config"),
        **_select_present(arguments, "model", "init", "videos", "weights", "mean", "protocol"),
    )


def _select_present(arguments: Arguments, *names: str) -> dict[str, Any]:
    return {name: value for name, value in vars(arguments).items() if name in names}


def get_model_options(arguments: Arguments) -> dict[str, Any]:
    """Convert `--recipe`, `--set` and `--device` to keyword arguments."""
    return {"overrides": " ".join(arguments.set), **select_options(arguments, "recipe", "device")}


def select_options(arguments: Arguments, *names: str) -> dict[str, Any]:
    """Return the values of the options `names`, as keyword arguments."""
    return {name: getattr(arguments, name) for name in names}


def reject_without(arguments: Arguments, prerequisite: str, *dependents: str) -> None:
    """Raise `InputError` if one of the options `dependents` is given without `prerequisite`."""
    if getattr(arguments, prerequisite):
        return
    for name in dependents:
        if getattr(arguments, name, None) is not None:
            flag, required = (f"--{option.replace('_', '-')}" for option in (name, prerequisite))
            raise InputError(f"{flag} has no effect without {required}; leave it out")


def report_scores(table: str, scores: dict[str, Any], json_path: str | None) -> None:
    """Print `table`, and write `scores` to `json_path` if there is one."""
    if json_path:
        write_json(json_path, scores)
    print(table)
