"""Reading text and JSON files."""

import json

import pytest

from lasagne_daps.common.annotations.parsers import text_io
from lasagne_daps.common.errors import InputError


def read_json(path):
    [value] = text_io.parse_json(text_io.read_text(path), path, lambda value: value)
    return value


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_in_each_encoding(tmp_path, encoding):
    value = {"é\\": '"' + "[" * 100}
    (tmp_path / "a.json").write_text(json.dumps(value, ensure_ascii=False), encoding)
    assert read_json(tmp_path / "a.json") == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not valid JSON"),
        ('{"a": [1,\n', "line 2"),
        ('{"a": 1, "a": 2}', "'a' occurs twice"),
        ("[" * 100_000, "nested over 64"),
        ('["\\\\", ' + "[" * 100, "nested over 64"),
    ],
    ids=lambda value: value[:12],
)
def test_invalid_json_is_rejected(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_json(tmp_path / "a.json")


def test_missing_and_oversized_files(tmp_path):
    with pytest.raises(InputError, match="cannot be read"):
        read_json(tmp_path / "a.json")
    with (tmp_path / "a.json").open("wb") as sparse_file:
        sparse_file.truncate(text_io.MAX_BYTES + 1)
    with pytest.raises(InputError, match="over the limit"):
        read_json(tmp_path / "a.json")
