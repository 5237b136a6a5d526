"""Decoding frames and their timing from many containers and codecs."""

import os
import socket
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lasagne_daps.common.c3d.encoder import C3D
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.video.decoding import VideoDecoder, open_container
from lasagne_daps.common.video.encoding import iterate_clips, resample_frames
from lasagne_daps.common.video.pictures import apply_rotation
from tests.helpers.videos import generate_scene, write_video


def make_numbered_frames(count):
    """Frames whose brightness is their number, in steps that survive compression."""
    return [np.full((48, 64, 3), 6 * index + 6, np.uint8) for index in range(count)]


def decode_file(path):
    with open_container(path) as container:
        decoder = VideoDecoder(container, path)
        return np.array(
            [apply_rotation(f.to_ndarray(format="rgb24"), f) for f in decoder]
        ), decoder.fps


def read_frame_numbers(frames):
    return np.rint(frames.mean(axis=(1, 2, 3)) / 6 - 1).astype(int).tolist()


@pytest.mark.parametrize("fps", [25, Fraction(30000, 1001)])
@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *((name, "libx264") for name in ("a.mp4", "a.mkv", "a.ts", "a.flv", "a.avi", "a.h264")),
        ("b.avi", "mpeg4"),
        ("a.mov", "png"),
        ("a.webm", "libvpx"),
        ("a.mpg", "mpeg2video"),
        ("a.wmv", "wmv2"),
    ],
)
def test_constant_frame_rate_keeps_every_frame_once(tmp_path, name, codec, fps):
    frames, actual_fps = decode_file(
        write_video(tmp_path / name, make_numbered_frames(40), fps, codec=codec)
    )
    assert read_frame_numbers(frames) == list(range(40))
    assert actual_fps == pytest.approx(float(fps), rel=1e-4)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.avi", "mpeg4")]
)
def test_variable_frame_rate_is_resampled_by_timestamp(tmp_path, name, codec):
    times = np.cumsum([0] + [0.02] * 15 + [0.2] * 10 + [0.04] * 14)
    frames, fps = decode_file(
        write_video(tmp_path / name, make_numbered_frames(40), codec=codec, times=times)
    )
    frame_times = np.arange(len(frames)) / fps
    earliest, latest = (
        times.searchsorted(frame_times + d / fps, "right") - 1 for d in (-0.51, 0.51)
    )
    assert ((earliest <= read_frame_numbers(frames)) & (read_frame_numbers(frames) <= latest)).all()
    assert len(frames) / fps == pytest.approx(times[-1], abs=2 / fps)


def test_audio_longer_than_the_video_stream(tmp_path):
    times = 1 + np.arange(20) / 25
    path = write_video(
        tmp_path / "a.mov", make_numbered_frames(20), codec="png", times=times, sound=5
    )
    frames, fps = decode_file(path)
    assert read_frame_numbers(frames) == [0] * round(fps) + list(range(20))


def test_concatenated_recordings(tmp_path):
    recording = write_video(
        tmp_path / "a.mpg", make_numbered_frames(40), codec="mpeg2video"
    ).read_bytes()
    (tmp_path / "b.mpg").write_bytes(recording * 2)
    assert read_frame_numbers(decode_file(tmp_path / "b.mpg")[0]) == list(range(40)) * 2


@pytest.mark.parametrize("second_starts", [0, 1.6, 7200])
def test_concatenated_transport_streams_with_any_timestamps(tmp_path, second_starts):
    recordings = [
        write_video(
            tmp_path / "a.ts", make_numbered_frames(40), times=start + np.arange(40) / 25
        ).read_bytes()
        for start in (1, 1 + second_starts)
    ]
    (tmp_path / "b.ts").write_bytes(b"".join(recordings))
    assert read_frame_numbers(decode_file(tmp_path / "b.ts")[0]) == list(range(40)) * 2


@pytest.mark.parametrize(
    ("name", "n_frames"), [("pause.ogv", 145), ("joined.ts", 301), ("wrap.ts", 151)]
)
def test_files_that_ffmpeg_plays_are_accepted(shared, name, n_frames):
    assert len(decode_file(shared.parent / "cases/videos" / name)[0]) == n_frames


def test_trailing_empty_packets_repeat_the_last_frame(shared, tmp_path):
    source = shared.parent / "cases/videos/pause.ogv"
    data = source.read_bytes()
    (tmp_path / "a.ogv").write_bytes(data[: data.rindex(b"OggS")])
    with av.open(tmp_path / "a.ogv") as container:
        packets = [packet for packet in container.demux() if packet.pts is not None]
    assert not packets[-1].size
    assert len(decode_file(tmp_path / "a.ogv")[0]) == len(packets)


@pytest.mark.parametrize("start", [3, 100])
@pytest.mark.parametrize("name", ["a.flv", "a.mkv", "a.nut"])
def test_truncation_is_detected_despite_a_late_start_time(tmp_path, name, start):
    path = write_video(tmp_path / name, generate_scene(250), times=start + np.arange(250) / 25)
    assert len(decode_file(path)[0]) == pytest.approx(250, abs=2)
    if name != "a.nut":  # It records no length.
        with av.open(path) as container:
            cut = [packet.pos for packet in container.demux()][125]
        os.truncate(path, cut)
        with pytest.raises(InputError, match="cannot be read as a video"):
            decode_file(path)


def test_packets_lost_from_a_transport_stream_are_rejected(tmp_path):
    path = write_video(tmp_path / "a.ts", generate_scene(250))
    data = path.read_bytes()
    path.write_bytes(data[: 188 * 100] + data[188 * 130 :])
    with pytest.raises(InputError, match="corrupt data at"):
        decode_file(path)


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
def test_a_recording_that_starts_between_key_frames(tmp_path, codec):
    path = write_video(tmp_path / "a.ts", generate_scene(300), codec=codec)
    complete, data = decode_file(path)[0], path.read_bytes()
    path.write_bytes(data[len(data) // 3 // 188 * 188 :])
    np.testing.assert_array_equal(decode_file(path)[0][-40:], complete[-40:])


@pytest.mark.parametrize("turns", [1, 2, -1])
def test_rotation_metadata_is_applied(tmp_path, turns):
    frames = list(generate_scene(3))
    stored = [np.rot90(frame, -turns) for frame in frames]
    rotated = write_video(tmp_path / "a.mov", stored, codec="png", rotation=90 * turns)
    reference = write_video(tmp_path / "b.mov", frames, codec="png")
    np.testing.assert_array_equal(decode_file(rotated)[0], decode_file(reference)[0])


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.flv"])
def test_truncated_file_is_rejected(tmp_path, name):
    options = {"movflags": "faststart"} if name == "a.mp4" else {}
    path = write_video(tmp_path / name, generate_scene(250), options=options)
    os.truncate(path, path.stat().st_size * 3 // 4)
    with pytest.raises(InputError, match=f"{name}: cannot be read as a video"):
        decode_file(path)


def test_avi_truncated_between_two_frames_is_rejected(tmp_path):
    path = write_video(tmp_path / "a.avi", generate_scene(250))
    with av.open(str(path)) as container:
        packet = [packet for packet in container.demux() if packet.size][150]
    os.truncate(path, packet.pos + packet.size)
    with pytest.raises(InputError, match="it stops at"):
        decode_file(path)


def test_corrupt_data_in_the_middle_is_rejected(tmp_path):
    path = write_video(tmp_path / "a.mp4", generate_scene(250))
    data = bytearray(path.read_bytes())
    data[len(data) // 3 : len(data) // 3 + 500] = bytes(500)
    path.write_bytes(data)
    with pytest.raises(InputError, match="cannot be read as a video"):
        decode_file(path)


def test_a_jump_of_days_is_rejected(tmp_path):
    path = write_video(
        tmp_path / "a.mkv", make_numbered_frames(3), codec="ffv1", times=[0, 0.04, 1e6]
    )
    with pytest.raises(InputError, match="timestamps jump"):
        decode_file(path)


def test_a_playlist_opens_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "other.ts", make_numbered_frames(5))
    playlist = tmp_path / "list.mp4"
    playlist.write_text("ffconcat version 1.0\nfile other.ts\n")
    with av.open(str(playlist)) as unrestricted:
        assert len(list(unrestricted.decode(video=0))) == 5
    with pytest.raises(InputError, match="cannot be read as a video"):
        decode_file(playlist)


def test_a_playlist_opens_no_url(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        playlist = tmp_path / "a.m3u8"
        playlist.write_text(
            f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n"
        )
        with pytest.raises(InputError, match="cannot be read as a video"):
            decode_file(playlist)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@given(st.integers(1, 500), st.integers(1, 500))
def test_resizing_matches_pytorch(torch, peer, height, width):
    image = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    expected = peer.preprocess_clip(torch.from_numpy(image[None]), 0)[:, 0].permute(1, 2, 0).numpy()
    # A value half-way between two bytes may round to either.
    difference = np.abs(C3D.prepare(image[..., ::-1]) - expected)
    assert difference.max() <= 1
    assert difference.mean() < 0.02


@given(st.integers(16, 100), st.integers(1, 16), st.integers(1, 40))
def test_clips_start_on_the_stride(length, span, stride):
    expected = [list(range(i, i + span)) for i in range(0, length - span + 1, stride)]
    assert list(iterate_clips(range(length), int, span, stride)) == expected


@given(st.integers(1, 200), st.integers(1, 60), st.integers(1, 60))
def test_resampling_yields_the_frame_on_screen(length, source_fps, target_fps):
    expected = [
        index * source_fps // target_fps for index in range(-(-length * target_fps // source_fps))
    ]
    assert list(resample_frames(range(length), target_fps / source_fps)) == expected


def test_a_short_video_repeats_its_last_frame():
    assert list(iterate_clips(range(3), int, 16, 16)) == [[0, 1] + [2] * 14]
