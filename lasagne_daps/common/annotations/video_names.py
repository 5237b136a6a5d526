"""Match the names that different files use for the same video."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable

from lasagne_daps.common.errors import InputError

# The VIA annotation tool writes a name as ["clip.mp4"]. ELAN writes the name of its .eaf file.
_WRAPPING = re.compile(r'^\s*(\[")?|("\])?\s*$')
_EXTENSION = re.compile(r"\.(mp4|m4v|mkv|webm|avi|mov|mpe?g|wmv|flv|ogv|3gp|m?ts|eaf|npy)$", re.I)


def _split_name(name: str) -> tuple[list[str], str]:
    """Return the case-folded directories in `name`, and its stem."""
    path = _EXTENSION.sub("", _WRAPPING.sub("", unicodedata.normalize("NFKC", name)))
    *directories, stem = re.split(r"[/\\]+", path)
    return [part.casefold() for part in directories if part not in ("", ".", "..")], stem


def _list_spellings(name: str) -> list[str]:
    """Return the stem without and with its `v_` prefix: a YouTube id can itself start with `v_`."""
    stem = _split_name(name)[1]
    return [stem[2:], stem] if stem[:2].lower() == "v_" else [stem]


def _normalize_name(name: str) -> str:
    """Remove spreadsheet and typing differences: "Clip_007" equals "clip 7", "7.0" equals "7"."""
    return re.sub(r"(?<![\d.])0+(?=\d)|\.0?$|\0", "", re.sub(r"[\s_]+", "_", name.casefold()))


def get_sort_key(name: str) -> tuple[str, str, str]:
    """Return a key that sorts videos in the same order for any spelling of their names."""
    stem = _list_spellings(name)[0]
    return stem.casefold(), stem, name


def match_names(
    requested: Iterable[str], available: Iterable[str], *, strict: bool = False
) -> dict[str, str]:
    """Match video names one to one.

    Exact matches take priority. The remaining names are matched in three passes, each of which
    ignores more:

    1. leading directories, a `v_` prefix and a video file extension;
    2. letter case;
    3. leading zeros, and the difference between spaces and underscores.

    Parameters
    ----------
    requested, available : iterable of str
        The names to look up, and the names to search.
    strict : bool
        Also reject two spellings of one name in `available`. Use this for predictions, where the
        second spelling would silently be left out of the evaluation.

    Returns
    -------
    dict of str to str
        The available name for each requested name that has a match.

    Raises
    ------
    InputError
        If a name has two possible matches, or `requested` has two spellings of a matched name.
    """
    names, available_names = list(dict.fromkeys(requested)), set(available)
    matches = {name: name for name in names if name in available_names}
    for normalize in (str, str.casefold, _normalize_name):
        unmatched = [name for name in names if name not in matches]
        unclaimed = available_names - set(matches.values())
        claimed_by: dict[str, str] = {}
        for name, candidates in _find_candidates(unmatched, unclaimed, normalize).items():
            match = candidates[0]
            if len(candidates) > 1:
                raise _make_ambiguity_error(name, match, candidates[1])
            if claimed_by.setdefault(match, name) != name:
                raise _make_ambiguity_error(match, claimed_by[match], name)
            matches[name] = match
    _reject_duplicate_spellings(set(names), {match: name for name, match in matches.items()})
    if strict:
        _reject_duplicate_spellings(available_names, matches)
    return {name: matches[name] for name in names if name in matches}


def _find_candidates(
    names: list[str], available: Iterable[str], normalize: Callable[[str], str]
) -> dict[str, list[str]]:
    """Return the possible matches in `available` for each name that has any."""
    index = defaultdict(set)
    for other in available if names else ():
        for spelling in _list_spellings(other):
            index[normalize(spelling)].add(other)
    candidates = {}
    for name in names if index else ():
        similar = {
            other for key in _list_spellings(name) for other in index.get(normalize(key), ())
        }
        if similar := {other for other in similar if _directories_match(name, other)}:
            candidates[name] = sorted(similar)
    return candidates


def _directories_match(first: str, second: str) -> bool:
    """Return whether one name's directories are a suffix of the other's: train/1 is not test/1."""
    pairs = zip(_split_name(first)[0][::-1], _split_name(second)[0][::-1], strict=False)
    return all(a == b for a, b in pairs)


def _reject_duplicate_spellings(names: set[str], matches: dict[str, str]) -> None:
    """Raise if an unmatched name also fits a key of `matches`, whose values are in `names`."""
    unmatched = sorted(names - set(matches.values()))
    for name, candidates in _find_candidates(unmatched, matches, _normalize_name).items():
        raise _make_ambiguity_error(candidates[0], matches[candidates[0]], name)


def _make_ambiguity_error(name: str, first: str, second: str) -> InputError:
    return InputError(
        f"video {name!r} could be {first!r} or {second!r}; use one spelling in all files"
    )
