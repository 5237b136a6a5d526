"""DINOv2 (Oquab et al., 2023), a visual encoder whose weights are downloaded on first use.

The Lasagne layers are in `network`. `encoder` and `weights` do not import Theano.
"""
