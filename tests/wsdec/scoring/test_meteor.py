"""The METEOR process: agreement with the jar, caching, and recovery from failures."""

import gzip
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from lasagne_daps.common.errors import InputError
from wsdec_theano.scoring import Meteor, require_java, tokenizer
from wsdec_theano.scoring import meteor as module
from wsdec_theano.scoring.java import JAR_DIRECTORY
from wsdec_theano.scoring.meteor import compute_meteor_score

ECHO = "for line in sys.stdin:\n    log.open('a').write(line); print(RESPONSE)"
WORDS = ["a", "the", "man", "men", "is", "runs", "running", "big", "large", "a lot of", "many", ","]


def make_distinct_pairs(count):
    return [(f"a man {n}", "a dog") for n in range(count)]


def test_scores_match_the_jar(meteor):
    rng = np.random.default_rng(0)
    sentences = [" ".join(rng.choice(WORDS, n)) for n in rng.integers(9, size=400)]
    pairs = [*zip(sentences[:200], sentences[200:], strict=True), *((s, s) for s in sentences[:20])]
    counts = meteor.compute_statistics(pairs)
    assert counts[:, 4:20].reshape(-1, 4, 4).sum(axis=(0, 2)).all(), "a match type is untested"

    jar = meteor._get_process()
    raw = jar.send_requests([f"SCORE ||| {reference} ||| {text}" for text, reference in pairs], 60)
    expected = np.array(jar.send_requests([f"SING ||| {row}" for row in raw], 60), float)
    np.testing.assert_allclose(meteor.sentence_scores(pairs), expected, atol=1e-12)
    assert expected.min() == 0 and expected.max() == 1

    # EVAL responds with a line for each pair, and then one for the corpus.
    lines = jar.send_requests([" ||| ".join(["EVAL", *raw])], 60)
    while len(lines) <= len(pairs):
        lines.append(jar._read_response(60))
    assert compute_meteor_score(counts.sum(axis=0)) == pytest.approx(
        float(lines[len(pairs)]), abs=1e-12
    )


def test_separators_in_sentences_are_harmless(meteor):
    clean = ("a man runs", "the man is running")
    pairs = [
        ("a ||| man\nruns", "the man\r\nis |||running"),
        ("", "a man"),
        ("a man", ""),
        ("|||", "\n"),
        ("\ud800", "é"),
        clean,
    ]
    scores = meteor.sentence_scores(pairs)
    assert scores[0] == scores[-1] > 0
    assert not scores[1:-1].any()
    assert meteor.sentence_scores([]).shape == (0,)


def test_each_pair_is_requested_once_and_the_cache_is_bounded(fake_java, monkeypatch):
    log = fake_java(ECHO)
    monkeypatch.setattr(module, "_CACHE_SIZE", 10)
    pairs = make_distinct_pairs(25)
    with Meteor() as meteor:
        assert len(meteor.sentence_scores(pairs * 3)) == 75
        meteor.sentence_scores(pairs[-10:])
        assert len(log.read_text().splitlines()) == 25
        meteor.sentence_scores(pairs[:1])
        assert len(log.read_text().splitlines()) == 26


def test_full_pipes_do_not_block(fake_java):
    fake_java("for line in sys.stdin:\n    sys.stderr.write('noise' * 50); print(RESPONSE)")
    with Meteor(timeout=20) as meteor:
        assert meteor.compute_statistics(make_distinct_pairs(10_000)).shape == (10_000, 23)


def test_java_is_restarted_when_it_exits_during_a_request(fake_java):
    fake_java(
        "for n, line in enumerate(sys.stdin):\n"
        "    if n == 50 and not log.exists(): log.touch(); os.kill(os.getpid(), 9)\n"
        "    print(line.split()[-1] + '.0' + RESPONSE[3:])"
    )
    with Meteor() as meteor:
        first = meteor.pid
        assert meteor.compute_statistics(make_distinct_pairs(3000))[:, 0].tolist() == list(
            range(3000)
        )
        assert meteor.pid != first


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (
            "input(); print(RESPONSE); sys.exit('OutOfMemoryError\\n\\tat Meteor')",
            "OutOfMemoryError",
        ),
        ("input(); print(RESPONSE); time.sleep(60)", "no response in 1 s"),
        ("while True: print('busy', file=sys.stderr); time.sleep(0.01)", "no response in 1 s"),
        ("for line in sys.stdin: print(RESPONSE.replace('.', ','))", "malformed response '1,0 1,0"),
    ],
    ids=["exit", "timeout", "stderr_only", "malformed"],
)
def test_a_failing_java_is_reported(fake_java, body, cause):
    fake_java(body)
    with Meteor(timeout=1 if "response in" in cause else 30) as meteor:
        with pytest.raises(InputError, match=cause):
            meteor.sentence_scores(make_distinct_pairs(3000))
        assert meteor.pid is None


def test_an_interrupted_call_leaves_no_stale_response(fake_java):
    fake_java(
        "for line in sys.stdin:\n"
        f"    if '0' in line: os.kill(os.getppid(), {signal.SIGUSR1:d}); time.sleep(1)\n"
        "    print(line.split()[-1] + '.0' + RESPONSE[3:])"
    )
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with Meteor() as meteor:
            with pytest.raises(KeyboardInterrupt):
                meteor.compute_statistics([("man 0", "dog")])
            assert meteor.compute_statistics([("man 7", "dog")])[0, 0] == 7
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_the_context_manager_neither_waits_for_java_nor_leaves_it_running(fake_java):
    fake_java("time.sleep(600)")
    with Meteor() as meteor:
        pid = meteor.pid
        os.kill(pid, 0)
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_java_stops_when_its_parent_is_killed(java):
    # Java inherits the parent's stdout, so `run` returns only after Java has exited too.
    parent = (
        "import functools, os, subprocess, sys\n"
        "from wsdec_theano.scoring import Meteor, meteor\n"
        "meteor.JAR_ARGUMENTS += ('-m', 'exact', '-w', '1')\n"
        "scorer = Meteor()\n"
        "subprocess.Popen = functools.partial(subprocess.Popen, pass_fds=[os.dup(1)])\n"
        "print(scorer.sentence_scores([('a man', 'a man')]), flush=True)\n"
        "os.kill(os.getpid(), 9)"
    )
    result = subprocess.run([sys.executable, "-c", parent], capture_output=True, timeout=60)
    assert (result.returncode, result.stdout) == (-signal.SIGKILL, b"[1.]\n")


def test_a_missing_java_is_reported_with_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match=r"not on the PATH.*apt install default-jre-headless"):
        Meteor()


def test_a_java_that_cannot_run_is_reported(fake_java):
    fake_java("", version="sys.exit('Unable to locate a Java Runtime.')")
    with pytest.raises(InputError, match=r"Unable to locate a Java Runtime.*apt install"):
        require_java()


def test_the_jars_work_under_any_path(java, tmp_path, monkeypatch):
    directory = tmp_path / "my café 中 100%"
    shutil.copytree(JAR_DIRECTORY, directory, ignore=shutil.ignore_patterns("*.gz", "spice"))
    (directory / "meteor/data/paraphrase-en.gz").write_bytes(gzip.compress(b"0.5\nzig zag\nfoo\n"))
    arguments = [
        argument.replace(str(JAR_DIRECTORY), str(directory)) for argument in module.JAR_ARGUMENTS
    ]
    monkeypatch.setattr(module, "JAR_ARGUMENTS", arguments)
    monkeypatch.setattr(tokenizer, "JAR_DIRECTORY", directory)
    monkeypatch.setenv("LC_ALL", "C")
    with Meteor() as meteor:
        assert meteor.sentence_scores([("foo", "zig zag")])[0] > 0
    assert tokenizer.tokenize_sentences(["A man."]) == {"A man.": "a man"}
