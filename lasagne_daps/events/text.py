"""Make users' text valid in the formats that are based on XML."""

import re
from xml.etree import ElementTree

from lasagne_daps.common.files import PathLike, write_text

# XML 1.0 cannot hold these, even escaped. Surrogates come from file names that are not UTF-8.
_INVALID_CHARACTERS = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def replace_invalid_characters(text: str) -> str:
    """Replace each character that XML cannot hold by U+FFFD."""
    return _INVALID_CHARACTERS.sub("\ufffd", text)


def write_xml(path: PathLike, root: ElementTree.Element, declaration: str = "") -> None:
    """Write an indented XML document in UTF-8."""
    ElementTree.indent(root)
    text = replace_invalid_characters(ElementTree.tostring(root, "unicode"))
    write_text(path, f"{declaration}{text}\n")
