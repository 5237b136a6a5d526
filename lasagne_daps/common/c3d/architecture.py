"""C3D's layers and input, as in the Caffe original (Tran et al., ICCV 2015)."""

CLIP_FRAMES = 16
# Frames are resized to this height and width, and then cropped.
RESIZED_SHAPE = (128, 171)
CROP = (slice(8, 120), slice(29, 141))
CROP_SIZE = 112
CLIP_SHAPE = (3, CLIP_FRAMES, CROP_SIZE, CROP_SIZE)
# The channel averages of the Sports-1M mean volume.
MEAN_BGR = (90.25, 97.66, 101.41)

NO_POOL = (1, 1, 1)
# Each convolution, and the (time, height, width) of the max pooling that follows it.
CONVOLUTIONS = {
    "conv1": (1, 2, 2),
    "conv2": (2, 2, 2),
    "conv3a": NO_POOL,
    "conv3b": (2, 2, 2),
    "conv4a": NO_POOL,
    "conv4b": (2, 2, 2),
    "conv5a": NO_POOL,
    "conv5b": (2, 2, 2),
}
DENSE_LAYERS = ("fc6", "fc7")
LAYERS = (*CONVOLUTIONS, *DENSE_LAYERS)
LAYER_SIZES = (64, 128, 256, 256, 512, 512, 512, 512, 4096, 4096)
# The number of (time, height, width) positions after pool5: 1 x 4 x 4.
POOL5_POSITIONS = 16


def get_parameter_shapes(layer_sizes: tuple[int, ...] = LAYER_SIZES) -> list[tuple[int, ...]]:
    """Return the shapes of W and b for each layer, in Lasagne's order and layout."""
    shapes: list[tuple[int, ...]] = []
    for name, inputs, units in zip(LAYERS, (3, *layer_sizes), layer_sizes, strict=False):
        fan_in = inputs * POOL5_POSITIONS if name == DENSE_LAYERS[0] else inputs
        shapes += [(fan_in, units) if name in DENSE_LAYERS else (units, inputs, 3, 3, 3), (units,)]
    return shapes
