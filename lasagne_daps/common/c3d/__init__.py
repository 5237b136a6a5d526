"""C3D (Tran et al., ICCV 2015), the visual encoder of both papers.

`extract_features` and `video_features` are those of `common.encoders`, with `encoder="C3D"`. The
Lasagne layers are in `network`. Importing this package does not import Theano.
"""

from functools import partial

from lasagne_daps.common import encoders
from lasagne_daps.common.video.extraction import ExtractionResult, get_pca_path

extract_features = partial(encoders.extract_features, encoder="C3D")
video_features = partial(encoders.video_features, encoder="C3D")
extract_features.__doc__ = encoders.extract_features.__doc__
video_features.__doc__ = encoders.video_features.__doc__

__all__ = ["ExtractionResult", "extract_features", "get_pca_path", "video_features"]
