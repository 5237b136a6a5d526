"""Matching the labels of detections to the classes of the annotations."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from lasagne_daps.common.errors import InputError
from lasagne_daps.evaluation.inputs import EvaluationInputs
from lasagne_daps.evaluation.precision_recall import format_labels

_DEFAULT_LABEL = "action"


class ClassIndex(NamedTuple):
    """The classes of one evaluation.

    Attributes
    ----------
    names : list of str
        The annotated classes, followed by those that are only detected.
    indices : dict of str to int
        The index in `names` of each label of either file. An unlabeled row has the label "".
    notes : list of str
        The labels that were joined, or that only one file has.
    """

    names: list[str]
    indices: dict[str, int]
    notes: list[str]


def normalize_label(label: str) -> str:
    """Case-fold a label, and remove its word separators and any final period."""
    return re.sub(r"(?<!\d)[\s_-]+(?!\d)|\.$", "", unicodedata.normalize("NFKC", label)).casefold()


def match_labels(labels: Collection[str], classes: Collection[str]) -> dict[str, str]:
    """Map each of `labels` to the one of `classes` that it names, if any.

    A label matches a different spelling only if each collection has just one spelling of it, so
    labels that either collection distinguishes stay distinct.

    Examples
    --------
    >>> match_labels(["high_jump", "A", "A-"], ["High jump", "A"])
    {'high_jump': 'High jump', 'A': 'A'}
    """
    keys = {label: normalize_label(label) for label in {*labels, *classes}}
    counts = [Counter(keys[label] for label in set(side)) for side in (labels, classes)]
    unique = {keys[name]: name for name in classes if all(c[keys[name]] == 1 for c in counts)}
    matches = {x: x if x in classes else unique.get(keys[x]) for x in labels}
    return {label: name for label, name in matches.items() if name is not None}


def index_classes(inputs: EvaluationInputs, annotated: set[str], detected: set[str]) -> ClassIndex:
    """Assign a class index to the `annotated` and `detected` labels of `inputs`."""
    source, path = inputs.source, inputs.annotations.path
    if "" in annotated and len(annotated) > 1:
        raise InputError(f"{path}: some annotations have no label; label all of them, or none")
    if "" in detected and len(annotated) > 1:
        raise InputError(
            f"{source}: has unlabeled detections, but {path} has {len(annotated)} classes; label "
            "every detection, or score the file with --proposals"
        )
    names = sorted(annotated, key=lambda label: (normalize_label(label), label))
    if annotated == {""} or detected == {""}:
        if len(detected) > 1 and inputs.options.check:
            raise InputError(
                f"{path}: has no labels, but {source} has {len(detected)} classes; name the label "
                "column with --columns label=..., or give --no-check to score them as one class"
            )
        unlabeled = [
            n for n, x in (("annotations", annotated), ("detections", detected)) if "" in x
        ]
        note = f"the {' and '.join(unlabeled)} have no labels, so there is one class"
        return ClassIndex(
            [names[0] or _DEFAULT_LABEL], dict.fromkeys(annotated | detected, 0), [note]
        )

    matches = match_labels(detected, annotated) | dict.fromkeys(detected & {""}, names[0])
    unannotated = sorted(detected - matches.keys())
    undetected = sorted(annotated - set(matches.values()))
    has_similar = {*map(normalize_label, unannotated)} & {*map(normalize_label, undetected)}
    may_be_renamed = not matches or has_similar or len(unannotated) == len(undetected)
    if unannotated and undetected and may_be_renamed and inputs.options.check:
        raise InputError(
            f"{source}: the label {unannotated[0]!r} is not in {path}, whose label "
            f"{undetected[0]!r} is never detected; give --label-map to join two names of one "
            "class, or --no-check if these are different classes"
        )
    notes = []
    if joined := sorted(label for label, name in matches.items() if label != name):
        notes.append(
            f"{len(joined)} detected labels match a class that is spelled differently, such as "
            f"{joined[0]!r} for {matches[joined[0]]!r}"
        )
    if unannotated:
        notes.append(f"mAP ignores the labels without annotations: {format_labels(unannotated)}")
    if undetected:
        notes.append(
            f"AP is 0 for the classes that are never detected: {format_labels(undetected)}"
        )
    indices = {name: index for index, name in enumerate(names + unannotated)}
    indices |= {label: indices[name] for label, name in matches.items()}
    return ClassIndex(names + unannotated, indices, notes)
