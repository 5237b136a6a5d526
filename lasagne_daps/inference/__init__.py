"""From a model file to proposals: loading, the forward pass, decoding, NMS and result files."""
