"""Map table column names and JSON keys to roles, such as "video" or "start_seconds"."""

import re
from functools import lru_cache
from typing import NamedTuple

_START, _END = "(start|begin|init|from|onset)", "(end|stop|finish|to)"
_PREFIX, _TIME = "(temporalsegment|segment|action|event)?", "(time|timestamp)?"
_TIME_PATTERNS = {
    "start": f"{_PREFIX}{_START}{_TIME}|time(start|begin|from)|tmin",
    "end": f"{_PREFIX}{_END}{_TIME}|time(end|stop|to)|tmax",
    "length": f"{_PREFIX}(duration|length)",
    "segments": "segments?|timestamps?|times|intervals?|(pred)?(relevant)?windows?",
    "time": "time",
}
_UNIT_PATTERNS = {
    "seconds": "(t|s|secs?|seconds?|(h?h?mm)?ss(ms|msec)?)",
    "milliseconds": "(ms|msecs?|millis|milliseconds?)",
    "frames": "frames?(idx|index|number)?",
}
_TOTAL = "(video|total)"


def _add_units(patterns: dict[str, str]) -> list[tuple[str, str]]:
    return [*patterns.items()] + [
        (f"{role}_{unit}", f"({pattern})(in)?{suffix}")
        for role, pattern in patterns.items()
        for unit, suffix in _UNIT_PATTERNS.items()
    ]


# (role, pattern), matched against the result of `normalize_name`. Of several columns that say the
# same, the first in this order is read.
_SPECIFIC_PATTERNS = [
    ("video", "(video|vid|movie)(name|id)?"),
    ("video", "(video|media)?file(name|id|list)?"),
    ("video", "(video|media)?(file)?path|youtubeid|ytid|recording"),
    ("video", "clip(name|id)?"),
    *_add_units(_TIME_PATTERNS),
    ("segments", "annotations|actions|events|proposals|detections|predictions|chapters"),
    ("start_seconds", f"t{_START}"),
    ("end_seconds", f"t({_END}|offset)"),
    ("start_frames", f"(f|frame){_START}|firstframe"),
    ("end_frames", f"(f|frame){_END}|lastframe"),
    ("length_frames", "(n|num)frames?|framecount"),
    ("time_frames", "frame(id|idx|index|no|num|number)?"),
    ("truth", "gt(timestamp|segment)"),
    ("truthstart", "gtstart"),
    ("truthend", "gtend"),
    ("score", "scores?"),
    ("score", "confidence|conf|probability|prob"),
    ("rank", "rank"),
    ("qid", "qid|(query|sentence)id"),
    ("sentence", "sentences?"),
    ("sentence", "captions?|query|narration"),
    ("label", "(action|activity|event)?(label|class)(s|es|name)?"),
    ("label", "action|activity|behaviou?r|annotation|gesture"),
    ("label", "(label|class|type|action|category)(idx|index|id)"),
    ("fps", "(video)?(fps|framerate)(frames)?"),
    ("total_seconds", f"{_TOTAL}(duration|length)(in)?{_UNIT_PATTERNS['seconds']}?"),
    ("total_frames", f"{_TOTAL}(duration|length|n|num)?frames?"),
    ("subset", "subset|split|partition"),
    ("unit", "(time)?units?"),
    ("box", "ymin|ymax"),
    # BORIS's exports.
    ("status", "status|behaviou?rtype"),
    ("track", r"subject|modifiers?\d*"),
    ("observation", "observation(id)?"),
    ("playlist", "mediadurations?"),
    ("timeoffset", "timeoffsets?"),
]
# Names that often mean something else. They give way to a specific name.
_GENERIC_PATTERNS = [
    ("start", "xmin"),
    *_add_units({"end": f"{_PREFIX}offset{_TIME}|xmax"}),
    ("sentence", "description|text"),
    ("label", "event|category|(event|action)?type|tier|phase|stage|temporalregionlabel"),
    ("subset", "set|dataset|datasplit|fold|usage"),
    ("video", "name|source|id"),
]
USER_RANK = -1
"""The rank of a column that the user named with `--columns`: the highest priority."""
GENERIC_RANK = len(_SPECIFIC_PATTERNS)
"""The first rank of the generic names, such as `id`, `type` and `offset`."""
TEXT_ROLES = frozenset(
    {"video", "sentence", "label", "subset", "unit", "qid", "status", "track", "observation"}
    | {"playlist", "playlistfps", "playlistfiles"}
)
_SUBSET_SYNONYMS = {"training": "train", "validation": "val", "valid": "val", "testing": "test"}


class ColumnSpec(NamedTuple):
    """The description of one column.

    Attributes
    ----------
    text : str
        The column name as written in the file. Empty for a column that a parser added.
    role : str
        What the column contains, with an optional unit: "start_seconds". Empty if unrecognized.
    rank : int
        Its priority among columns of the same role; lower ranks win.
    position : int
        Its index in the header row.
    """

    text: str
    role: str = ""
    rank: int = 0
    position: int = 0

    @property
    def base_role(self) -> str:
        """The role without its unit: "start" for "start_seconds"."""
        return self.role.partition("_")[0]

    @property
    def is_generic(self) -> bool:
        """Whether the name may well mean something other than `role`."""
        return self.rank >= GENERIC_RANK


def normalize_name(name: str) -> str:
    """Return `name` in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def normalize_subset(subset: str | None) -> str:
    """Return "train", "val" or "test" for their synonyms, and other names in lower case."""
    name = (subset or "").strip().lower()
    return _SUBSET_SYNONYMS.get(name, name)


@lru_cache(4096)
def recognize_column(name: str) -> ColumnSpec:
    """Return the role and rank of a column name. The role is empty if no pattern matches."""
    normalized = normalize_name(name)
    for rank, (role, pattern) in enumerate(_SPECIFIC_PATTERNS + _GENERIC_PATTERNS):
        if re.fullmatch(pattern, normalized):
            return ColumnSpec(name, role, rank)
    return ColumnSpec(name)
