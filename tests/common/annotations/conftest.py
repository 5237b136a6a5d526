import json

import pytest

from lasagne_daps.common.annotations import read_annotations


@pytest.fixture
def read_content(tmp_path):
    """Write text, bytes or a JSON value to a file, and read it as annotations."""

    def write_and_read(content, name="a.csv", **options):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return read_annotations(tmp_path / name, **options)

    return write_and_read


@pytest.fixture
def list_events():
    """Return a function that lists each video's (start, end, label), in seconds."""

    def list_video_events(annotations):
        return {
            name: [(*s, label) for s, label in zip(v.seconds().tolist(), v.labels, strict=True)]
            for name, v in annotations.items()
        }

    return list_video_events
