"""The version of the code, which is recorded with every result."""

import hashlib
from functools import cache
from pathlib import Path

VERSION = "0.4.0"
_PACKAGES = ("lasagne_daps", "wsdec_theano")
_SOURCE_SUFFIXES = (".py", ".cpp", ".h", ".cl", ".cu", ".html", ".js")
# These only start runs and read their results, so a change to them retrains no model.
_AUDIT_PATHS = ("lasagne_daps/audit/", "lasagne_daps/cli/audit.py")


@cache
def get_code_version() -> str:
    """Return the version and a hash of the source but the audit's, as in "0.2.0+3fa9c1d2e4b5"."""
    return f"{VERSION}+{_hash_source(audit=False)}"


def get_audit_digest() -> str:
    """Return a hash of the audit's source."""
    return _hash_source(audit=True)


def _hash_source(audit: bool) -> str:
    root, digest = Path(__file__).parents[2], hashlib.sha256()
    for path in sorted(path for name in _PACKAGES for path in (root / name).rglob("[!.]*")):
        name = path.relative_to(root).as_posix()
        if path.suffix in _SOURCE_SUFFIXES and name.startswith(_AUDIT_PATHS) == audit:
            digest.update(name.encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()[:12]
