import json
import os
import sys

import pytest

from wsdec_theano.scoring import Meteor


@pytest.fixture(scope="session")
def meteor(java):
    """Share one process, started in an environment that breaks pycocoevalcap's wrapper."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LC_ALL", "de_DE.UTF-8")
        patch.setenv("_JAVA_OPTIONS", "-Duser.language=de -Duser.country=DE")
        patch.setenv("JAVA_TOOL_OPTIONS", "-verbose:class -XX:+UseG1GC")
        process = Meteor().__enter__()
    with process:
        yield process


@pytest.fixture
def fake_java(tmp_path, monkeypatch):
    """Put a Python script first on the PATH as `java`. It passes `java -version`."""

    def install_script(body, version="sys.exit()"):
        script = tmp_path / "java"
        script.write_text(
            f"#!{sys.executable} -u\n"
            "import os, pathlib, sys, time\n"
            f"if '-version' in sys.argv: {version}\n"
            "log = pathlib.Path(__file__).with_name('requests')\n"
            "RESPONSE = ' '.join(['1.0'] * 23)\n"
            f"{body}\n"
        )
        script.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        return tmp_path / "requests"

    return install_script


@pytest.fixture
def write_references(tmp_path):
    """Write {video: [(start, end, sentence)]} as an ActivityNet Captions file."""

    def write_file(videos, name="references.json"):
        document = {
            video: {
                "duration": 100,
                "timestamps": [row[:2] for row in rows],
                "sentences": [row[2] for row in rows],
            }
            for video, rows in videos.items()
        }
        (tmp_path / name).write_text(json.dumps(document))
        return tmp_path / name

    return write_file
