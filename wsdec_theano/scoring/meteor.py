"""METEOR 1.5 for English. The jar aligns the words, and the score is computed here."""

import re
from collections import OrderedDict
from collections.abc import Sequence

import numpy as np

from lasagne_daps.common.errors import InputError
from wsdec_theano.scoring.java import JAR_DIRECTORY, require_java
from wsdec_theano.scoring.line_process import LineProcess, NoResponseError

SentencePair = tuple[str, str]
"""(hypothesis, reference)"""

JAR_ARGUMENTS = (
    *("-jar", str(JAR_DIRECTORY / "meteor" / "meteor-1.5.jar")),
    *("-", "-", "-stdio", "-l", "en", "-norm"),
    # By default, the jar looks for this table under a URL-encoded form of its own path.
    *("-a", str(JAR_DIRECTORY / "meteor" / "data" / "paraphrase-en.gz")),
)
# The paraphrase table lives as long as the process, so nearly all of the heap is old generation.
_JVM_OPTIONS = (
    "-Xms400m",
    "-Xmx1g",
    "-Xmn16m",
    "-XX:MaxTenuringThreshold=0",
    "-XX:TieredStopAtLevel=1",
)
_PAIRS_PER_REQUEST = 4096
_CACHE_SIZE = 1 << 16

# The layout of the jar's statistics for one pair.
# Each slice alternates between hypothesis and reference.
_STATISTIC_COUNT = 23
_WORDS, _FUNCTION_WORDS, _MATCHES, _MATCHED = slice(0, 2), slice(2, 4), slice(4, 20), slice(21, 23)
_CHUNKS = 20
_RESPONSE_PATTERN = re.compile(" ".join([r"\d+\.0"] * _STATISTIC_COUNT))

# The jar's parameters for English, and its weights of exact, stem, synonym and paraphrase matches.
_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
_MATCH_WEIGHTS = np.outer([1.0, 0.6, 0.8, 0.6], [_DELTA, 1 - _DELTA]).ravel()


def compute_meteor_score(counts: np.ndarray) -> np.ndarray:
    """Compute METEOR from rows of `Meteor.compute_statistics`. Their sum gives a corpus score."""
    function_words = counts[..., _FUNCTION_WORDS]
    length = _DELTA * (counts[..., _WORDS] - function_words) + (1 - _DELTA) * function_words
    matches = _MATCH_WEIGHTS @ counts[..., _MATCHES].reshape(*counts.shape[:-1], 8, 2)
    with np.errstate(invalid="ignore"):
        precision, recall = np.moveaxis(matches / length, -1, 0)
        f_mean = precision * recall / (_ALPHA * precision + (1 - _ALPHA) * recall)
        fragmentation = counts[..., _CHUNKS] / counts[..., _MATCHED].mean(axis=-1)
    return np.nan_to_num(f_mean * (1 - _GAMMA * fragmentation**_BETA))


class Meteor:
    """A reusable Java process that computes METEOR. Use it as a context manager.

    Java starts on entering the `with` block, and loads its tables in the background. If it exits
    or times out, it is restarted once; a second failure raises `InputError`.

    Parameters
    ----------
    timeout : float
        The number of seconds to wait for each response, including Java's start-up.

    Examples
    --------
    >>> with Meteor() as meteor:  # doctest: +SKIP
    ...     meteor.sentence_scores([("a man runs", "a man runs"), ("a dog", "the cat")])
    array([1., 0.])
    """

    def __init__(self, timeout: float = 120.0) -> None:
        require_java()
        self._timeout = timeout
        self._java: LineProcess | None = None
        self._cache: OrderedDict[SentencePair, bytes] = OrderedDict()

    def __enter__(self) -> "Meteor":
        self._get_process()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop Java."""
        if self._java:
            self._java.close()
            self._java = None

    @property
    def pid(self) -> int | None:
        """Java's process id, if it has been started."""
        return self._java.pid if self._java else None

    def sentence_scores(self, pairs: Sequence[SentencePair]) -> np.ndarray:
        """Compute the METEOR of each sentence pair.

        Parameters
        ----------
        pairs : sequence of (str, str)
            Each hypothesis and its reference, as space-separated words.

        Returns
        -------
        ndarray, shape (pairs,)
            Scores in [0, 1].
        """
        return compute_meteor_score(self.compute_statistics(pairs))

    def compute_statistics(self, pairs: Sequence[SentencePair]) -> np.ndarray:
        """Align each sentence pair, with an LRU cache of the results.

        Parameters
        ----------
        pairs : sequence of (str, str)
            Each hypothesis and its reference, as space-separated words.

        Returns
        -------
        ndarray, shape (pairs, 23)
            The jar's counts of words, matches and chunks, for `compute_meteor_score`.
        """
        statistics = {pair: self._cache.get(pair, b"") for pair in pairs}
        uncached = [pair for pair, row in statistics.items() if not row]
        for first in range(0, len(uncached), _PAIRS_PER_REQUEST):
            batch = uncached[first : first + _PAIRS_PER_REQUEST]
            statistics.update(
                zip(batch, (row.tobytes() for row in self._align_pairs(batch)), strict=True)
            )
        for pair, row in statistics.items():
            self._cache[pair] = row
            self._cache.move_to_end(pair)
            if len(self._cache) > _CACHE_SIZE:
                self._cache.popitem(last=False)
        rows = b"".join(statistics[pair] for pair in pairs)
        return np.frombuffer(rows, np.int32).reshape(-1, _STATISTIC_COUNT).astype(float)

    def _get_process(self) -> LineProcess:
        self._java = self._java or LineProcess(*_JVM_OPTIONS, *JAR_ARGUMENTS)
        return self._java

    def _align_pairs(self, pairs: Sequence[SentencePair]) -> np.ndarray:
        lines = [
            f"SCORE ||| {_sanitize_field(ref)} ||| {_sanitize_field(hypothesis)}"
            for hypothesis, ref in pairs
        ]
        try:
            try:
                counts = self._request_statistics(lines)
            except NoResponseError:
                counts = self._request_statistics(lines)
        except NoResponseError as error:
            raise InputError(
                f"METEOR's Java process failed twice ({error}); "
                "check that 600 MB of memory is free and that `java` works, then run again"
            ) from error
        # As in the jar, a complete in-order match counts as zero chunks, also within a corpus.
        all_matched = (counts[:, _MATCHED] == counts[:, _WORDS]).all(axis=1)
        counts[all_matched & (counts[:, _CHUNKS] == 1), _CHUNKS] = 0
        return counts

    def _request_statistics(self, lines: Sequence[str]) -> np.ndarray:
        try:
            responses = self._get_process().send_requests(lines, self._timeout)
            for response in responses:
                if not _RESPONSE_PATTERN.fullmatch(response):
                    raise NoResponseError(f"malformed response {response[:100]!r}")
        except BaseException:
            # Also after Ctrl-C, or pending responses would be matched to the next request.
            self.close()
            raise
        return np.loadtxt(responses, ndmin=2).astype(np.int32)


def _sanitize_field(sentence: str) -> str:
    """Replace the protocol's separators, `|||` and newlines, with spaces."""
    return " ".join(sentence.replace("|||", " ").split())
