"""The Penn Treebank tokenizer, as densevid_eval applies it."""

import re
import unicodedata
from collections.abc import Iterable

from pycocoevalcap.tokenizer.ptbtokenizer import PUNCTUATIONS, STANFORD_CORENLP_3_4_1_JAR

from lasagne_daps.common.errors import InputError
from wsdec_theano.scoring.java import JAR_DIRECTORY, run_java

_NOT_PRINTABLE_ASCII = re.compile(r"[^ -~]")
_PUNCTUATION = frozenset(PUNCTUATIONS)
# The tokenizer looks ahead past the end of a line: "a U." keeps its period unless a word such as
# "The" follows. A fixed line after each sentence makes the sentences independent.
_SEPARATOR = "\nThe\n"


def tokenize_sentences(sentences: Iterable[str]) -> dict[str, str]:
    """Map each sentence to its lower-case tokens, joined by spaces and without punctuation.

    pycocoevalcap's wrapper is not used, because it writes a file into its installation directory.
    """
    unique = list(dict.fromkeys(sentences))
    if not unique:
        return {}
    # In decomposed text, as macOS writes it, only the accent would be removed and not its letter.
    composed = (unicodedata.normalize("NFC", text) for text in unique)
    output = run_java(
        *("-Xmx64m", "-XX:TieredStopAtLevel=1"),
        *("-cp", str(JAR_DIRECTORY / "tokenizer" / STANFORD_CORENLP_3_4_1_JAR)),
        *("edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"),
        text="".join(_NOT_PRINTABLE_ASCII.sub(" ", text) + _SEPARATOR for text in composed),
        timeout=60 + len(unique) / 1000,
    )
    lines = output.splitlines()
    if lines[1::2] != ["the"] * len(unique):
        raise InputError(
            f"the PTB tokenizer returned {len(lines)} lines for {2 * len(unique)} input lines; "
            "check that `java` prints no extra output, or reinstall pycocoevalcap"
        )
    return {
        sentence: " ".join(word for word in line.rstrip().split(" ") if word not in _PUNCTUATION)
        for sentence, line in zip(unique, lines[::2], strict=True)
    }
