"""Read and write per-video feature arrays of shape (n_rows, width).

Each row is the feature vector of one time step. To add a file format, implement `store.Store` and
register it in `reader.FORMATS`.
"""

from lasagne_daps.common.features.provenance import Provenance
from lasagne_daps.common.features.reader import Features, make_array_features, open_features
from lasagne_daps.common.features.writer import write_features

__all__ = ["Features", "Provenance", "make_array_features", "open_features", "write_features"]
