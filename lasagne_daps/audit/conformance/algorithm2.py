"""Checks of WS-DEC's Algorithm 2, and of Eq. 18, 19 and 22."""

from dataclasses import replace

import numpy as np

from lasagne_daps.audit.conformance.checks import Case, Pairs, Rng, define_check
from lasagne_daps.audit.conformance.wsdec import SETTINGS, get_small_model
from lasagne_daps.audit.reference import wsdec as reference
from lasagne_daps.common.segments import compute_tiou
from wsdec_theano.inference.algorithm2 import draw_initial_segments, find_events, merge_segments
from wsdec_theano.model.batches import pack_sequences


@define_check("WS-DEC Eq. 18 and 19", find_events, uses_engine=False)
def check_fixed_point(case: Case, rng: Rng) -> Pairs:
    """Check that rounds apply l(V, g(V, S)): under a contraction, movement decays as L^t."""
    settings, video_index, S = replace(SETTINGS, rounds=6), np.zeros(1, int), np.array([[0.3, 0.4]])
    events = find_events(reference.Contraction(), video_index, S, settings)
    movements = [abs(after - before).max() for _, before, after in events.movements]
    yield movements, 0.1 / 2 ** np.arange(6)


@define_check("WS-DEC Eq. 22", compute_tiou, uses_engine=False)
def check_iou(case: Case, rng: Rng) -> Pairs:
    """Check that segments are compared by their intersection over their union."""
    a, b = np.sort(rng.random((2, 50, 2)))
    yield compute_tiou(a, b), list(map(reference.compute_iou, a, b))


@define_check("WS-DEC Algorithm 2, lines 2 and 3", draw_initial_segments, uses_engine=False)
def check_initial_segments(case: Case, rng: Rng) -> Pairs:
    """Check that every video of every batch starts from the same N_r random segments."""
    (video_index, S), (_, S_next) = (draw_initial_segments(3, batch, SETTINGS) for batch in (0, 1))
    yield video_index, np.repeat(range(3), SETTINGS.starts)
    yield [S, S_next], [np.tile(S[: SETTINGS.starts], (3, 1))] * 2
    _, sample = draw_initial_segments(1, 0, replace(SETTINGS, starts=1000))
    yield np.quantile(sample, [0, 0.5, 1], axis=0).T.round(1), [[0, 0.5, 1]] * 2


@define_check("WS-DEC Algorithm 2, line 7", merge_segments, uses_engine=False)
def check_merge(case: Case, rng: Rng) -> Pairs:
    """Check that each video's unstable segments are dropped, and overlapping ones are merged."""
    video_index, (S, S_1) = np.repeat(range(3), 40), rng.random((2, 120, 2))
    merged_index, merged = merge_segments(video_index, S, S_1, replace(SETTINGS, merge_iou=0.7))
    for i in range(3):
        selected = video_index == i
        expected = reference.merge_segments(S[selected], S_1[selected], SETTINGS.stable_iou, 0.7)
        yield merged[merged_index == i], expected


@define_check("WS-DEC Algorithm 2", find_events)
def check_inference(case: Case, rng: Rng) -> Pairs:
    """Check that each round localizes the captions, merges the segments, and recaptions them."""
    small, model = get_small_model(case)
    video_index, S = draw_initial_segments(len(small.V), 0, SETTINGS)
    # A random model finds few events. Without merging, enough remain to distinguish the rounds.
    batch = small.algorithm.compiled.bind_videos(pack_sequences(small.V))
    for Theta_2 in SETTINGS.merge_iou, 1:
        events = find_events(batch, video_index, S, replace(SETTINGS, rounds=2, merge_iou=Theta_2))
        expected = [
            reference.run_algorithm2(model, V, S[video_index == 0], 2, SETTINGS.stable_iou, Theta_2)
            for V in small.V
        ]
        yield events.video_index, [i for i, (C, _) in enumerate(expected) for _ in C]
        yield events.segments, [S_i for _, segments in expected for S_i in segments]
        yield from zip(events.captions, [C_i for C, _ in expected for C_i in C], strict=True)
