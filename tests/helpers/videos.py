"""Small video files, and random weight files, for tests."""

import math
import pickle
from fractions import Fraction

import av
import numpy as np
from safetensors.numpy import save_file

from lasagne_daps.common.c3d.architecture import get_parameter_shapes
from lasagne_daps.common.features import open_features

NARROW_C3D_WIDTHS = (4, 5, 6, 6, 8, 8, 12, 12, 48, 40)


def make_random_weights(widths=NARROW_C3D_WIDTHS, seed=0):
    """Return the 22 arrays of Lasagne Recipes' file, scaled so that fc7 is of order 1."""
    rng, arrays = np.random.default_rng(seed), []
    for shape in [*get_parameter_shapes(widths), (widths[-1], 487), (487,)]:
        fan_in = shape[0] if len(shape) == 2 else math.prod(shape[1:])
        scale = 0.1 if len(shape) == 1 else math.sqrt(2 / fan_in)
        arrays.append(scale * rng.standard_normal(shape, np.float32))
    arrays[0] /= 128
    return arrays


def write_random_weights(path, widths=NARROW_C3D_WIDTHS, seed=0):
    path.write_bytes(pickle.dumps(make_random_weights(widths, seed), protocol=2))
    return path


def write_random_dinov2(directory, width=64, depth=1, seed=0):
    """Write a small `model.safetensors` in which no parameter has a neutral value."""
    d, rng = width, np.random.default_rng(seed)
    weights = {"embeddings.patch_embeddings.projection": (d, 3, 14, 14), "layernorm": (d,)}
    shapes = {"embeddings.cls_token": (1, 1, d), "embeddings.mask_token": (1, d)}
    shapes["embeddings.position_embeddings"] = (1, 1 + 37**2, d)
    for prefix in (f"encoder.layer.{i}." for i in range(depth)):
        projections = ("attention.query", "attention.key", "attention.value", "output.dense")
        weights |= {f"{prefix}attention.{name}": (d, d) for name in projections}
        weights |= {prefix + "mlp.fc1": (4 * d, d), prefix + "mlp.fc2": (d, 4 * d)}
        weights |= {prefix + "norm1": (d,), prefix + "norm2": (d,)}
        shapes |= {f"{prefix}layer_scale{i}.lambda1": (d,) for i in (1, 2)}
    for name, shape in weights.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    arrays = {k: rng.standard_normal(s, np.float32) for k, s in shapes.items()}
    for name, shape in weights.items():
        arrays[f"{name}.weight"] /= math.sqrt(math.prod(shape[1:]))
    directory.mkdir(parents=True, exist_ok=True)
    save_file(arrays, directory / "model.safetensors")
    return directory


def generate_scene(n_frames, seed=0, size=(48, 64), actions=()):
    """Yield RGB frames of drifting blocks. A red square marks each (first, last) in `actions`."""
    blocks = np.random.default_rng(seed).integers(0, 160, (size[0] // 8 + 1, size[1] // 8 + 1, 3))
    background = blocks.repeat(8, 0).repeat(8, 1)[: size[0], : size[1]].astype(np.uint8)
    for index in range(n_frames):
        frame = np.roll(background, index, axis=1)
        if any(first <= index <= last for first, last in actions):
            frame[size[0] // 4 : -size[0] // 4, size[1] // 4 : -size[1] // 4] = (255, 0, 0)
        yield frame


def write_video(
    path,
    frames,
    fps=25,
    *,
    codec="libx264",
    times=None,
    rotation=0,
    mirrored=False,
    sound=0,
    options=None,
):
    """Encode RGB frames. "ffv1" and "png" are lossless.

    `times` are the frame timestamps in seconds, `rotation` is in degrees counterclockwise,
    `mirrored` flips the rotated image horizontally, `sound` is the duration of an audio tone in
    seconds, and `options` are container options.
    """
    with av.open(str(path), "w", container_options=options or {}) as container:
        stream = container.add_stream(codec, fps, {"qmax": "2"} if codec == "mpeg4" else {})
        stream.pix_fmt = {"ffv1": "bgr0", "png": "rgb24"}.get(codec, "yuv420p")
        if times is not None:
            stream.codec_context.time_base = Fraction(1, 1000)
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        audio = container.add_stream("aac", 16_000, layout="mono") if sound else None
        for index, pixels in enumerate(frames):
            if not index:
                stream.height, stream.width = pixels.shape[:2]
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts = index if times is None else round(1000 * times[index])
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:
            tone = np.sin(np.arange(sound * 16_000, dtype=np.float32) / 5)[None] / 2
            samples = av.AudioFrame.from_ndarray(tone, "fltp", "mono")
            samples.sample_rate, samples.pts = 16_000, 0
            container.mux(audio.encode(samples) + audio.encode())
    return path


def write_videos(directory, lengths):
    """Write `<name>.mp4` for each name and number of frames, each a different scene."""
    directory.mkdir(parents=True, exist_ok=True)
    for seed, (name, n_frames) in enumerate(lengths.items()):
        write_video(directory / f"{name}.mp4", generate_scene(n_frames, seed))
    return directory


def read_all_features(path):
    """Return every video's array from a feature file."""
    with open_features(path) as features:
        return {name: features.read(name) for name in features.names}
