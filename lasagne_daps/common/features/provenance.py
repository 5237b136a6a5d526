"""The metadata that records how a feature file was computed."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Provenance:
    """How a set of features was computed. Files and checkpoints store the fields by these names.

    Parameters
    ----------
    encoder : str, optional
        The name of the visual encoder.
    weights : str, optional
        The checksum of the encoder's weights.
    span : int
        The number of frames that one feature vector is computed from. The default is that of C3D,
        which both papers use.
    rate : float, optional
        The frame rate that all videos had, or were resampled to, during extraction.
    basis : str, optional
        The checksum of the PCA that was applied.
    published_basis : bool
        True if that PCA came from a third-party file, False if this package fitted it.
    synthetic : bool
        True if the features are synthetic, rather than extracted from videos.
    """

    encoder: str | None = None
    weights: str | None = None
    span: int = 16
    rate: float | None = None
    basis: str | None = None
    published_basis: bool = False
    synthetic: bool = False

    @property
    def is_span_assumed(self) -> bool:
        """Whether `span` is only the default, because the encoder is unknown."""
        return not (self.encoder or self.weights) and self.span == Provenance.span

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> "Provenance":
        """Read the fields from stored metadata.

        Parameters
        ----------
        metadata : mapping
            A feature file's attributes, or a checkpoint's `about`. Other keys are ignored.

        Returns
        -------
        Provenance
            With the default for each field that is missing or None.
        """
        names = [field.name for field in fields(cls) if metadata.get(field.name) is not None]
        return cls(**{name: np.asarray(metadata[name]).item() for name in names})
