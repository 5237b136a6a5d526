"""Rejecting text that is not English, which the sentence metrics cannot score.

The official evaluator replaces every non-ASCII character with a space. Any two Russian sentences
then become equal, and French words lose their accented letters, so wrong captions can score well.
"""

import re
import unicodedata
from collections.abc import Iterable

from lasagne_daps.common.errors import InputError

# English files have an occasional "café" or foreign sentence, but far fewer than this fraction.
_MAX_NON_ENGLISH_FRACTION = 0.1
_COMMON_ENGLISH_WORD = re.compile(
    r"\b(the|and|of|is|are|to|with|his|her|their|she|they|it|into|from|at|while|then|man|woman"
    r"|person|people|someone)\b",
    re.IGNORECASE,
)
_WORD = re.compile(r"[^\W\d_]+")


def require_english(sentences: Iterable[str], location: object, *, references: bool) -> None:
    """Raise `InputError` if over 10% of the sentences are not English.

    If `references` is true, a sentence without a word also counts as not English. An empty
    prediction is valid, and scores 0.
    """
    texts = list(sentences)
    non_english, accented = [], []
    for text in texts:
        if text.isascii():
            non_english += [text] * (references and not _WORD.search(text))
            continue
        words = _WORD.findall(unicodedata.normalize("NFC", text))
        letters = "".join(words)
        if 2 * sum(map(str.isascii, letters)) <= len(letters):
            non_english.append(text)
        elif not _COMMON_ENGLISH_WORD.search(text) and (
            count := sum(not word.isascii() for word in words)
        ):
            accented.append((text, count, len(words)))
    # One or two sentences count only if many words are accented, since English has loanwords.
    if len(accented) > 2 or any(count > 1 and 3 * count > n for _, count, n in accented):
        non_english += [text for text, *_ in accented]
    if len(non_english) > _MAX_NON_ENGLISH_FRACTION * len(texts):
        raise InputError(
            f"{location}: {len(non_english):,} of {len(texts):,} sentences are not English text, "
            f"such as {non_english[0][:40]!r}, and these metrics are for English; translate them, "
            "or score only the segments with --metrics Precision Recall"
        )
