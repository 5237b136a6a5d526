"""Benchmark of WS-DEC at the released sizes, on 32 videos of 10 to 400 time steps.

Sentences have about 17 tokens. The weights are random, so every beam search runs for all 20 words.
"""

import resource
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from experiments.bench.timing import Measurement, measure_gemm_flops, time_interleaved
from lasagne_daps.common.malloc import tune_malloc
from lasagne_daps.common.runtime.cpu.threads import CORE_COUNT
from wsdec_theano.inference.algorithm2 import draw_initial_segments, find_events
from wsdec_theano.model.batches import pack_sequences
from wsdec_theano.model.localizer import ANCHORS
from wsdec_theano.model.network import Network
from wsdec_theano.recipes import RECIPES
from wsdec_theano.training.algorithm1 import Algorithm1

# Without the filter and the merge, both searches get all 15 segments, as in the baseline.
SETTINGS = RECIPES["released"].override("stability=off merge_iou=1")
# The feature dimension, the hidden size and the vocabulary size.
D, H, V = 500, SETTINGS.width, SETTINGS.vocabulary
ANCHOR_VIDEOS, CAPTIONED_VIDEOS = 6, 12

# Useful multiply-accumulates (MACs): those of matmuls, without padding or repeated work.
GATE_MACS = 3 * H * H
VIDEO_INPUT_MACS = D * 3 * H + D * H
VIDEO_STEP_MACS = VIDEO_INPUT_MACS + 3 * GATE_MACS
TEXT_STEP_MACS, DECODER_STEP_MACS = 4 * GATE_MACS, 4 * GATE_MACS + H * V
CONTEXT_MACS, FUSION_MACS = 3 * GATE_MACS, 6 * H * H + 6 * GATE_MACS
BEAM_SEARCH_MACS = CONTEXT_MACS + (1 + SETTINGS.beam * (SETTINGS.max_words - 1)) * DECODER_STEP_MACS


def make_batch() -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return 32 videos with a mean length of 110 time steps, and a sentence for each."""
    rng = np.random.default_rng(0)
    lengths = rng.permutation(np.rint(10 + 390 * np.linspace(0, 1, 32) ** 3).astype(int))
    videos = [rng.standard_normal((n, D), np.float32) for n in lengths]
    return videos, [np.r_[0, rng.integers(3, V, n), 1] for n in rng.integers(10, 21, 32)]


def build_theano_steps() -> dict[str, tuple[Callable[[], object], float]]:
    """Return each of our four steps by name, with its useful FLOP."""
    (videos, sentences), rng = make_batch(), np.random.default_rng(0)
    algorithm = Algorithm1(Network(SETTINGS, D, V))
    bind_videos = algorithm.compiled.bind_videos
    batch, C = pack_sequences(videos), pack_sequences(sentences)
    anchor_batch = pack_sequences(videos[:ANCHOR_VIDEOS])
    caption_batch = pack_sequences(videos[:CAPTIONED_VIDEOS])
    video_index = np.repeat(np.arange(ANCHOR_VIDEOS), 15)
    anchors = np.tile(ANCHORS, (ANCHOR_VIDEOS, 1))
    initial = draw_initial_segments(CAPTIONED_VIDEOS, 0, SETTINGS)

    # A backward pass costs two more matmuls, or one if the input needs no gradient.
    encoder_macs = len(batch.steps) * (3 * VIDEO_STEP_MACS - VIDEO_INPUT_MACS)
    decoder_macs = 3 * ((len(C.steps) - 32) * DECODER_STEP_MACS + 32 * CONTEXT_MACS)
    localizer_macs = 3 * (len(C.steps) * TEXT_STEP_MACS + 32 * FUSION_MACS)
    segment_macs = 2 * BEAM_SEARCH_MACS + 22 * TEXT_STEP_MACS + FUSION_MACS
    return {
        "Pretraining": (
            partial(algorithm.run_pretraining_step, 1e-3, rng, batch, C),
            2 * (encoder_macs + decoder_macs),
        ),
        "L_c + L_s": (
            partial(algorithm.run_cycle_step, 1e-3, rng, batch, C),
            2 * (2 * encoder_macs + decoder_macs + 2 * localizer_macs),
        ),
        "L_a captions": (
            lambda: bind_videos(anchor_batch).caption(video_index, anchors),
            2 * (len(anchor_batch.steps) * VIDEO_STEP_MACS + len(anchors) * BEAM_SEARCH_MACS),
        ),
        "Captioning": (
            lambda: find_events(bind_videos(caption_batch), *initial, SETTINGS),
            2 * (2 * len(caption_batch.steps) * VIDEO_STEP_MACS + len(initial[0]) * segment_macs),
        ),
    }


def build_pytorch_steps(packed: bool) -> dict[str, Callable[[], object]]:
    """Return the same steps in PyTorch, on packed or on padded sequences."""
    import torch

    from experiments.baselines.wsdec import Model, pad_batch

    torch.set_num_threads(CORE_COUNT)
    torch.set_flush_denormal(True)
    (videos, sentences), model = make_batch(), Model(D, H, V, packed)
    return {
        "Pretraining": partial(model.pretrain, pad_batch(videos), pad_batch(sentences)),
        "L_c + L_s": partial(model.cycle, pad_batch(videos), pad_batch(sentences)),
        "L_a captions": partial(model.caption, pad_batch(videos[:ANCHOR_VIDEOS]), 0),
        "Captioning": partial(model.caption, pad_batch(videos[:CAPTIONED_VIDEOS]), 1),
    }


def run_benchmark() -> Iterator[Measurement]:
    """Measure our peak memory before PyTorch is imported, and then each step against PyTorch."""
    tune_malloc()  # As the commands do.
    steps = build_theano_steps()
    for step, _ in steps.values():
        step()
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    yield Measurement("Peak memory over all four steps", peak_gigabytes, "GB", at_most=2)

    packed, padded = build_pytorch_steps(packed=True), build_pytorch_steps(packed=False)
    gemm_flops = measure_gemm_flops()
    yield Measurement("GEMM rate", gemm_flops / 1e9, "GFLOP/s")
    for name, (step, flop) in steps.items():
        functions = {"ours": step, "packed": packed[name], "padded": padded[name]}
        seconds = time_interleaved(functions, rounds=2)
        theano_seconds, pytorch_seconds = seconds["ours"], min(seconds["packed"], seconds["padded"])
        yield Measurement(f"{name}: ours, for {flop / 1e9:.0f} GFLOP", theano_seconds, "s")
        yield Measurement(f"{name}: PyTorch", pytorch_seconds, "s")
        speedup, utilization = pytorch_seconds / theano_seconds, flop / theano_seconds / gemm_flops
        yield Measurement(f"{name}: PyTorch / ours", speedup, "x", at_least=2.2)
        yield Measurement(f"{name}: GEMM utilization", 100 * utilization, "%", at_least=50)
