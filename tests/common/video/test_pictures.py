"""Frames are oriented as their metadata says, and HDR gives the SDR picture."""

import av
import numpy as np
import pytest
from av.video.reformatter import VideoReformatter

from lasagne_daps.common.video.pictures import convert_to_rgb
from tests.helpers.videos import generate_scene, write_video

# ITU-R BT.2087's matrix, which is not the one that the code uses but its inverse.
BT709_TO_BT2020 = np.array(
    [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
)


def read_first_image(path):
    with av.open(str(path)) as container:
        return convert_to_rgb(next(container.decode(video=0)), VideoReformatter())


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_all_eight_orientations(tmp_path, rotation, mirrored):
    [image] = generate_scene(1)
    path = write_video(
        tmp_path / "a.mov", [image], codec="png", rotation=rotation, mirrored=mirrored
    )
    expected = np.rot90(image, rotation // 90)
    np.testing.assert_equal(read_first_image(path), expected[:, ::-1] if mirrored else expected)


def encode_pq(light):
    power = (light / 10_000) ** (2610 / 16384)
    return ((3424 + 32 * 2413 * power) / (4096 + 32 * 2392 * power)) ** (2523 / 32)


def encode_hlg(light):
    luminance = (light @ [0.2627, 0.6780, 0.0593])[..., None] / 1000
    scene = light / 1000 * luminance ** (-0.2 / 1.2)
    logarithmic = 0.17883277 * np.log(np.maximum(12 * scene, 1) - 0.28466892) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), logarithmic)


@pytest.mark.parametrize(
    ("transfer", "encode", "white_signal"), [(16, encode_pq, 0.58), (18, encode_hlg, 0.75)]
)
def test_hdr_gives_the_sdr_picture(tmp_path, transfer, encode, white_signal):
    assert encode(np.full(3, 203.0)) == pytest.approx(white_signal, abs=0.002)  # ITU-R BT.2408.
    expected = next(generate_scene(1)) + 60
    light = 203 * (expected / 255) ** 2.4 @ BT709_TO_BT2020.T
    light[:8, :8], expected[:8, :8] = 900, 255  # A highlight.
    frame = av.VideoFrame.from_ndarray(np.rint(65535 * encode(light)).astype("u2"), "rgb48le")
    frame = frame.reformat(format="yuv444p10le", dst_colorspace=9, dst_color_range=1)
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream("ffv1", 25, width=64, height=48, pix_fmt="yuv444p10le")
        for target in stream.codec_context, frame:
            target.color_trc, target.color_primaries = transfer, 9
            target.colorspace, target.color_range = 9, 1
        container.mux(stream.encode(frame) + stream.encode())
    error = abs(read_first_image(tmp_path / "a.mkv").astype(int) - expected)
    assert error.mean() < 2
    assert error.max() < 16
