"""Convert a decoded frame to the image that a player shows: oriented, and in SDR."""

import math

import av
import numpy as np
from av.video.reformatter import VideoReformatter

# The codes of ITU-T H.273.
PQ_TRANSFER, HLG_TRANSFER, BT709_PRIMARIES = 16, 18, 1
# The luminance, in cd/m2, of diffuse white in HDR (ITU-R BT.2408), and of an HLG display's peak.
REFERENCE_WHITE, HLG_PEAK = 203, 1000
# Light above this fraction of white is compressed instead of clipped.
KNEE = 0.75
# Tone mapping is slow, so HDR frames are first scaled down. Encoders take smaller images still.
MAX_HDR_SIDE = 640
# For linear RGB (ITU-R BT.2407).
BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)


def convert_to_rgb(
    frame: av.VideoFrame,
    reformatter: VideoReformatter,
    width: int | None = None,
    height: int | None = None,
) -> np.ndarray:
    """Return `frame` as 8-bit SDR RGB, scaled to `width` and `height` and then oriented."""
    if not is_hdr(frame):
        image = reformatter.reformat(frame, width, height, "rgb24").to_ndarray()
        return apply_rotation(image, frame)
    scale = min(1, MAX_HDR_SIDE / max(frame.width, frame.height))
    width, height = (
        width or math.ceil(frame.width * scale),
        height or math.ceil(frame.height * scale),
    )
    signal = reformatter.reformat(frame, width, height, "rgb48le").to_ndarray() / np.float32(65535)
    luminance = _decode_pq(signal) if frame.color_trc == PQ_TRANSFER else _decode_hlg(signal)
    if frame.color_primaries != BT709_PRIMARIES:
        luminance = luminance @ BT2020_TO_BT709.T
    return apply_rotation(_encode_sdr(luminance.clip(0) / REFERENCE_WHITE), frame)


def is_hdr(frame: av.VideoFrame) -> bool:
    """Return whether `frame` has the PQ or HLG transfer function."""
    return frame.color_trc in (PQ_TRANSFER, HLG_TRANSFER)


def is_mirrored(frame: av.VideoFrame) -> bool:
    """Return whether the display matrix of `frame` includes a reflection."""
    return bool(np.linalg.det(_read_display_matrix(frame)) < 0)


def apply_rotation(image: np.ndarray, frame: av.VideoFrame) -> np.ndarray:
    """Return a view of `image`, the pixels of `frame`, rotated and mirrored as players show it.

    The rotation is rounded to a multiple of 90 degrees.
    """
    (a, b), (c, d) = _read_display_matrix(frame)
    # The pixel at (x, y) is displayed at (a x + c y, b x + d y).
    if abs(b) + abs(c) > abs(a) + abs(d):
        image, a, d = image.swapaxes(0, 1), c, b
    return image[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]


def _decode_pq(signal: np.ndarray) -> np.ndarray:
    """Return the displayed light in cd/m2: the PQ EOTF of ITU-R BT.2100."""
    m1, m2, c1, c2, c3 = 0.1593017578125, 78.84375, 0.8359375, 18.8515625, 18.6875
    root = signal ** (1 / m2)
    return 10_000 * ((root - c1).clip(0) / (c2 - c3 * root)) ** (1 / m1)


def _decode_hlg(signal: np.ndarray) -> np.ndarray:
    """Return the displayed light in cd/m2: the HLG EOTF of ITU-R BT.2100."""
    a, b, c, gamma = 0.17883277, 0.28466892, 0.55991073, 1.2
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - c) / a) + b) / 12)
    return HLG_PEAK * (scene @ BT2020_LUMINANCE)[..., None] ** (gamma - 1) * scene


def _encode_sdr(light: np.ndarray) -> np.ndarray:
    """Convert linear `light`, in which white is 1, to 8 bits for a display with gamma 2.4."""
    compressed = KNEE + (1 - KNEE) * np.tanh((light - KNEE) / (1 - KNEE))
    return np.rint(255 * np.where(light > KNEE, compressed, light) ** (1 / 2.4)).astype(np.uint8)


def _read_display_matrix(frame: av.VideoFrame) -> np.ndarray:
    """Return the 2 x 2 linear part of FFmpeg's 3 x 3 display matrix, up to a positive factor."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return np.eye(2)
    return np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)[:2, :2].astype(float)
