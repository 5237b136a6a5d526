"""Convert video files to feature files: decoding, encoding and PCA.

This package depends only on the `encoding.Encoder` protocol. `common.encoders` registers the
concrete encoders.
"""
