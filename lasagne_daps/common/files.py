"""Atomic file writes, checks of output paths, and checksums."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lasagne_daps.common.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block raises no exception."""
    target = Path(path)
    if target.exists() and not target.is_file() and not target.is_dir():
        yield target  # A pipe or /dev/stdout cannot be replaced.
        return
    target = target.resolve()
    temporary_path = target.with_name(f".{target.stem}.{os.getpid()}.partial{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary_path
            with temporary_path.open("rb") as file:
                os.fsync(file.fileno())
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise InputError(
            f"{path}: cannot be written ({reason}); free some space or choose another path"
        ) from error


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_json(path: PathLike, value: Any, indent: int | None = 1) -> None:
    """Write JSON atomically."""
    write_text(path, json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False) + "\n")


def reject_input_overwrite(output_path: PathLike | None, *inputs: PathLike | None) -> None:
    """Raise `InputError` if `output_path` is one of `inputs`."""
    input_paths = (Path(path).resolve() for path in inputs if path)
    if output_path and Path(output_path).resolve() in input_paths:
        raise InputError(f"{output_path}: is also an input; choose another output path")


def check_outputs(outputs: Iterable[PathLike | None], *inputs: PathLike | None) -> None:
    """Raise `InputError` if one of `outputs` is not writable or is one of `inputs`.

    Commands call this first, so that a bad output path does not waste their work.
    """
    for output in filter(None, outputs):
        reject_input_overwrite(output, *inputs)
        path = Path(output).absolute()
        if path.is_dir():
            raise InputError(f"{output}: is a directory; name a file")
        directory = next(parent for parent in path.parents if parent.exists())
        is_special_file = path.exists() and not path.is_file()
        if not is_special_file and not (directory.is_dir() and os.access(directory, os.W_OK)):
            raise InputError(f"{output}: cannot be written in {directory}; choose another path")


def compute_checksum(path: PathLike) -> str:
    """Return the SHA-256 of a file, or of the names and checksums of a directory's files."""
    path = Path(path)
    digest = hashlib.sha256()
    if path.is_dir():
        for child in sorted(filter(Path.is_file, path.glob("[!.]*"))):
            digest.update(os.fsencode(child.name) + compute_checksum(child).encode())
        return digest.hexdigest()
    try:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}); check the path") from error
    return digest.hexdigest()


def compute_fingerprint(value: Any) -> str:
    """Return a 12-digit hexadecimal hash of a JSON-serializable `value`."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
