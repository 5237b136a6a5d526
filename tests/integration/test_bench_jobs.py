"""The benchmark of whole jobs: what it counts as network time, and how it runs its commands."""

import json
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from experiments.bench import jobs, probe
from lasagne_daps.cli import main as daps_cli
from lasagne_daps.common.backend import T
from lasagne_daps.common.functions import Function
from lasagne_daps.inference.nms import NonMaximumSuppression
from lasagne_daps.recipes import RECIPES
from wsdec_theano.cli import main as wsdec_cli
from wsdec_theano.scoring import Meteor


@pytest.fixture
def output_directory(tmp_path, monkeypatch):
    for name in "JOBS", "EPOCHS":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("JOB_DATA", str(tmp_path))
    monkeypatch.setattr(jobs, "OUTPUT_DIRECTORY", tmp_path / "jobs")
    return tmp_path / "jobs"


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)).map(sorted)))
def test_the_union_counts_overlapping_intervals_once(intervals):
    expected = len({point for start, end in intervals for point in range(start, end)})
    assert probe.measure_union(intervals) == expected


def test_compiled_functions_count_as_network_time_but_nms_does_not(monkeypatch):
    recorder, x = probe.Recorder(), T.vector()
    network, suppress = Function([x], 2 * x), NonMaximumSuppression(RECIPES["paper"])
    probe.install_recorder(recorder, "daps", monkeypatch.setattr)
    monkeypatch.setattr(probe.time, "perf_counter", count().__next__)
    suppress(np.array([[0, 9]]), np.ones(1), [1])
    assert recorder.summarize_seconds() == {"network": 0, "java": 0}
    assert network([1]) == network([1]) == [2]
    assert recorder.summarize_seconds() == {"network": 2, "java": 0}


def test_waiting_for_java_is_recorded(monkeypatch, java):
    from wsdec_theano.scoring.line_process import LineProcess

    recorder = probe.Recorder()
    monkeypatch.setattr(LineProcess, "__init__", lambda process, *arguments: None)
    monkeypatch.setattr(LineProcess, "send_requests", lambda *arguments: [" ".join(["1.0"] * 23)])
    probe.install_recorder(recorder, "wsdec", monkeypatch.setattr)
    meteor = Meteor()  # It runs `java -version`.
    probe.subprocess.run(["true"], check=True)
    assert len(recorder.intervals["java"]) == 1
    meteor.sentence_scores([("a", "a")])
    assert len(recorder.intervals["java"]) == 2


@pytest.mark.parametrize("name", jobs.JOBS)
def test_every_command_parses(name):
    for program, *arguments in jobs.expand_commands(name, Path("my data"), "1"):
        parser = {"daps": daps_cli, "wsdec": wsdec_cli}[program].build_parser()
        assert parser.parse_args(arguments).handler


def test_jobs_without_their_data_are_skipped_with_a_reason(output_directory, capsys):
    assert jobs.run_benchmark() == []
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == len(jobs.JOBS)
    assert "thumos14-i3d/features.hdf5 does not exist" in lines[0]


def test_a_result_is_saved_before_a_later_job_fails(output_directory, monkeypatch):
    definitions = {
        "first": jobs.Job(("daps settings",)),
        "unselected": jobs.Job(("daps settings",)),
        "last": jobs.Job(("daps info --model absent.npz",), ("first",), has_network=False),
    }
    monkeypatch.setattr(jobs, "JOBS", definitions)
    monkeypatch.setenv("JOBS", "last")
    (output_directory / "first" / "run").mkdir(parents=True)
    with pytest.raises(SystemExit, match="last failed with status 1"):
        jobs.run_benchmark()
    [path] = output_directory.glob("*/result.json")
    seconds = json.loads(path.read_text())["seconds"]
    assert (path.parent.name, seconds["network"], seconds["wall"] > 0) == ("first", 0, True)
    assert not (output_directory / "first" / "run").exists()
