"""Read text and JSON files, with size limits and one-line error messages."""

import codecs
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lasagne_daps.common.errors import InputError, translate_errors

MAX_BYTES = 1 << 30
MAX_DEPTH = 64
_CHUNK_SIZE = 1 << 22
_NON_STRUCTURAL_BYTES = bytes(set(range(256)) - set(b'"[]{}'))
_RESULTS_KEY = re.compile(r'"results"\s*:\s*\Z')
_WHITESPACE = re.compile(r"\s*")


def check_file_size(path: Path, size: int) -> None:
    """Raise an InputError if `size` exceeds `MAX_BYTES`."""
    if size > MAX_BYTES:
        raise InputError(f"{path}: is over the limit of {MAX_BYTES >> 20} MiB; split it")


def read_text(path: Path) -> str:
    """Return the text of a UTF-8 or UTF-16 file, without its byte-order mark."""
    text = ""
    with (
        translate_errors(path, "check the path", exception_types=(OSError, ValueError)),
        path.open("rb") as file,
    ):
        check_file_size(path, path.stat().st_size)
        decoder = codecs.getincrementaldecoder(json.detect_encoding(file.peek(4)))()
        try:
            # Decode in chunks, so that the full bytes and the full text are never both in memory.
            while chunk := file.read(_CHUNK_SIZE):
                text += decoder.decode(chunk)
                check_file_size(path, len(text))  # A pipe or device reports no size.
            text += decoder.decode(b"", final=True)
        except UnicodeDecodeError as error:
            line = text.count("\n") + error.object.count(b"\n", 0, error.start) + 1
            raise InputError(
                f"{path}, line {line}: is not UTF-8 text; save it as UTF-8 CSV, .xlsx or JSON"
            ) from error
    return text


def parse_json(text: str, path: Path, compact: Callable[[Any], Any]) -> Iterator[Any]:
    """Yield the value of a JSON file, or each value of a JSON Lines file.

    Each video under the key "results" is passed through `compact` as soon as it is parsed, because
    millions of small objects would exhaust the memory. A duplicate key, or nesting deeper than
    `MAX_DEPTH`, raises an InputError.
    """

    def build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members = dict(pairs)
        if len(members) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise InputError(f"{path}: the key {key!r} occurs twice in one object; merge the two")
        return members

    def parse_object(parse_value: Callable, offset: int) -> tuple[Any, int]:
        return json.decoder.JSONObject((text, offset + 1), True, parse_value, None, build_object)  # type: ignore[attr-defined]

    def parse_top_level_value(_: str, offset: int) -> tuple[Any, int]:
        if text.startswith("{", offset) and _RESULTS_KEY.search(text, max(0, offset - 40), offset):
            return parse_object(parse_video_results, offset)
        return strict_decoder.raw_decode(text, offset)

    def parse_video_results(_: str, offset: int) -> tuple[Any, int]:
        value, end = fast_decoder.raw_decode(text, offset)
        return compact(value), end

    if _measure_depth(text) > MAX_DEPTH:
        raise InputError(f"{path}: is nested over {MAX_DEPTH} levels deep; check the file")
    strict_decoder = json.JSONDecoder(object_pairs_hook=build_object)
    fast_decoder = json.JSONDecoder()
    offset, has_results = _skip_whitespace(text, 0), '"results"' in text
    with translate_errors(path, "fix it or download it again", "is not valid JSON", ValueError):
        while True:
            if has_results and text.startswith("{", offset):
                value, offset = parse_object(parse_top_level_value, offset)
            else:
                value, offset = strict_decoder.raw_decode(text, offset)
            yield value
            if (offset := _skip_whitespace(text, offset)) == len(text):
                return


def _skip_whitespace(text: str, offset: int) -> int:
    return _WHITESPACE.match(text, offset).end()  # type: ignore[union-attr]


def _measure_depth(text: str) -> int:
    """Return the maximum nesting depth, without recursion: Theano raises the recursion limit."""
    parts, pending_escape = [], b""
    for start in range(0, len(text), _CHUNK_SIZE):
        chunk = pending_escape + text[start : start + _CHUNK_SIZE].encode()
        if b"\\" in chunk:
            chunk = chunk.replace(b"\\\\", b"").replace(b'\\"', b"")
        pending_escape = b"\\" * chunk.endswith(b"\\")
        parts.append(chunk.translate(None, _NON_STRUCTURAL_BYTES))
    tokens = np.frombuffer(b"".join(parts), np.uint8)
    is_quote = tokens == ord('"')
    brackets = tokens[~(is_quote | np.logical_xor.accumulate(is_quote))]
    is_opening = (brackets == ord("[")) | (brackets == ord("{"))
    # int8 is sufficient: the sum exceeds MAX_DEPTH before it can overflow.
    return int(np.cumsum(2 * is_opening.view(np.int8) - 1, dtype=np.int8).max(initial=0))
