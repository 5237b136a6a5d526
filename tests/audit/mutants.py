"""For each conformance check, mutations of the real source that must make it fail.

Each row is (description, old source text, new source text).
"""

from typing import NamedTuple

from lasagne_daps.audit.conformance import additions, algorithm1, algorithm2, daps, schedule, wsdec
from lasagne_daps.audit.conformance.checks import Check


class Mutant(NamedTuple):
    check: Check
    module: str
    description: str
    old: str
    new: str
    engine: str


MUTANTS = []


def add_mutants(check, module, *rows, engine="fused"):
    MUTANTS.extend(Mutant(check, module, *row, engine) for row in rows)


# Under `fused`, each mutant of a cell needs a run of g++, so all but one use `stock`.
add_mutants(
    daps.check_lstm,
    "lasagne_daps.model.layers",
    ("Eq. 1, i", "a_i + w_ci * c_before", "a_i"),
    ("Eq. 1, f", "a_f + w_cf * c_before", "a_f + w_ci * c_before"),
    ("Eq. 1, c", "c = f * c_before", "c = (1 - i) * c_before"),
    ("Eq. 1, o", "sigma_o(a_o + w_co * c)", "sigma_o(a_o + w_co * c_before)"),
    ("Eq. 1, h", "o * sigma_h(c)", "o * c"),
    ("Eq. 1, b", "x + h + b for", "x + h + 0 * b for"),
    engine="stock",
)
add_mutants(
    daps.check_lstm,
    "lasagne_daps.model.layers",
    ("Eq. 1, as Lasagne 0.1 has it", "sigma_o(a_o + w_co * c)", "sigma_o(a_o) + w_co * c"),
)
add_mutants(
    daps.check_lstm,
    "lasagne_daps.common.recurrence.scan",
    ("2.1, the zero state", "T.zeros((batch, units)", "T.ones((batch, units)"),
    engine="stock",
)
add_mutants(
    daps.check_sliding_windows,
    "lasagne_daps.model.windows",
    ("2.1, the step delta", "last + stride, stride)", "last + stride, 2 * stride)"),
    ("1, every 16 frames", "edges[:-1] * settings.spacing", "edges[:-1] * settings.spacing // 2"),
)
add_mutants(
    daps.check_sliding_windows,
    "lasagne_daps.model.network",
    ("2.2, the confidences", "nonlinearities.sigmoid", "nonlinearities.tanh"),
    ("2.2, the direction", "backwards=backwards", "backwards=not backwards"),
)
add_mutants(
    daps.check_sliding_windows,
    "lasagne_daps.common.nn.normalization",
    ("the input", "x - self.mean", "x"),
)
add_mutants(
    daps.check_proposals,
    "lasagne_daps.inference.decoding",
    ("2.1, the window offset", "* T) + starts[:, None, None]", "* T)"),
    ("2.1, the video's ends", "[0, 1], 0, last)", "[0, 1], -99, last + 99)"),
)
add_mutants(
    daps.check_proposals,
    "lasagne_daps.inference.nms",
    ("NMS", "self.parameters = settings.nms,", "self.parameters = 0.8,"),
)
add_mutants(
    daps.check_loss,
    "lasagne_daps.model.losses",
    ("Eq. 2, the half", "0.5 * (y * (", "(y * ("),
    ("Eq. 2, x in L_match", "(y * ((s - a) ** 2)", "(((s - a) ** 2)"),
    ("Eq. 2, the norm", "((s - a) ** 2)", "abs(s - a)"),
    ("Eq. 2, the matched", "y * log_c + ", ""),
    ("Eq. 2, the unmatched", "+ (1 - y) * log_not_c", "- (1 - y) * log_not_c"),
    ("Eq. 2, alpha", "settings.alpha * match", "match"),
)
add_mutants(
    daps.check_assignment,
    "lasagne_daps.model.losses",
    ("Eq. 2, L_conf in x*", " - logit[window, :, None]", ""),
    ("Eq. 2, L_match in x*", "alpha * 0.5 * distance", "alpha * distance"),
    ("Eq. 2, one for each", "= 1, a_j[j]", "= 1, a_j[0]"),
)
add_mutants(
    daps.check_alternation,
    "lasagne_daps.training.trainer",
    ("Eq. 2, x* follows theta", "assignment(s, logit,", "assignment(0 * s, 0 * logit,"),
    ("Eq. 2, theta follows x*", "(trainable=True), 1.0)", "(trainable=True), 0.0)"),
)
add_mutants(
    daps.check_relaxation,
    "lasagne_daps.training.trainer",
    ("2.2, all of theta", "get_params(trainable=True)", "get_params(trainable=True)[1:]"),
    (
        "2.2, L in training",
        "(*inputs, *match_anchors(self.anchors",
        "(*inputs, *match_anchors(self.anchors[::-1]",
    ),
)
add_mutants(
    daps.check_relaxation,
    "lasagne_daps.common.recurrence.codegen",
    ("the fused gradient", "sum(d * state for", "sum(0.9 * d * state for"),
)
add_mutants(
    daps.check_labels,
    "lasagne_daps.training.targets",
    ("2.2, tIoU >= sigma", "else np.greater_equal", "else np.greater"),
    ("2.2, sigma", "settings.match_tiou", "0.55"),
    ("2.2, the targets L", "np.broadcast_to(anchors,", "np.broadcast_to(to_bounds(anchors),"),
)
add_mutants(
    daps.check_clustering,
    "lasagne_daps.training.anchors",
    ("2.2, standard scaling", "StandardScaler()", "StandardScaler(with_std=False)"),
    ("2.2, center and length", "to_center_length(points[chosen])", "points[chosen]"),
    ("2.2, k-means", "(kmeans.cluster_centers_)", "(scaler.transform(points[: settings.K]))"),
)
add_mutants(
    daps.check_average_recall,
    "lasagne_daps.evaluation.recall",
    ("Eq. 3, the eleventh", "/ len(recall_at_tIoU)", "/ 10"),
    ("Eq. 3, the thresholds", "searchsorted(thresholds)", "searchsorted(thresholds + 0.01)"),
)

add_mutants(
    wsdec.check_video_steps,
    "wsdec_theano.model.batches",
    ("B.1", "FRAMES_PER_STEP)) for video in videos]", "8)) for video in videos]"),
)
add_mutants(
    wsdec.check_gru,
    "wsdec_theano.layers",
    ("Eq. 20, r", "sigma(a_r + b_r)", "sigma(a_r)"),
    ("Eq. 20, z", "sigma(a_z + b_z)", "sigma(-a_z - b_z)"),
    ("Eq. 20, the candidate", "T.tanh(a_n + r * b_n)", "T.tanh(r * (a_n + b_n))"),
    engine="stock",
)
add_mutants(wsdec.check_gru, "wsdec_theano.layers", ("Eq. 20, h", "+ z * h]", "+ r * h]"))
add_mutants(
    wsdec.check_video_encoders,
    "wsdec_theano.model.network",
    ("B.3", "if not settings.shared_encoder:", "if False:"),
)
add_mutants(
    wsdec.check_video_encoders,
    "lasagne_daps.common.nn.normalization",
    ("the input", "centered / self.scale", "centered * self.scale"),
)
add_mutants(
    wsdec.check_sentence_encoder,
    "wsdec_theano.model.localizer",
    ("Eq. 21", "gru_stack(words,", "gru_stack(L.NonlinearityLayer(words, T.tanh),"),
)
add_mutants(
    wsdec.check_soft_mask,
    "wsdec_theano.layers",
    ("the left mask", "sigma(-alpha)", "sigma(-beta)"),
    ("the inner mask", "sigma(alpha) - sigma(beta)", "sigma(alpha)"),
    ("the mask's start", "T_v * (c - w / 2)", "T_v * (c - w)"),
    ("the mask's video", "make_sequence_mask(lengths, video_index)[:, None, :]", "1"),
    ("the mask's mean", " / (masks.sum(axis=1, keepdims=True) + EPSILON)", ""),
)
add_mutants(
    wsdec.check_states,
    "wsdec_theano.layers",
    ("the last state", "step = lengths[sequence_index] - 1", "step = lengths[sequence_index] // 2"),
    ("the segment's end", "[:, 0] + segments[0][:, 1] / 2", "[:, 0]"),
)
NO_ATTENTION = ("attention zeroed", "(mask, scores, -1e9)", "(mask, 0 * scores, -1e9)")
add_mutants(
    wsdec.check_attention,
    "wsdec_theano.layers",
    NO_ATTENTION,
    ("attention's output zeroed", "-1e9)), f)", "-1e9)), 0 * f)"),
    ("attention's scale", "self.query_units**0.5 / self.scale", "1"),
    ("attention's sequence", "scores, -1e9)", "scores, scores)"),
)
add_mutants(
    wsdec.check_batch_norm,
    "wsdec_theano.layers",
    ("the batch's mean", "mean = x.mean(axis=0)", "pass"),
    ("the running variance", "variance * n / T.maximum(n - 1, 1)", "variance"),
    ("the shift", " + self.beta", ""),
)
add_mutants(
    wsdec.check_best_anchor,
    "wsdec_theano.model.localizer",
    ("the best anchor", "(scores).argmax(axis=1)", "(-scores).argmax(axis=1)"),
    (
        "the center in training",
        'deterministic or self.settings.centre_offset == "same"',
        "deterministic",
    ),
    ("the width", "w - self.settings.max_refinement / 2", "w"),
    ("the cut", "if clip:", "if False:"),
)
add_mutants(
    wsdec.check_baselines,
    "wsdec_theano.model.localizer",
    ("bare anchors", "settings.max_refinement * T", "0.3 * T"),
    ("direct regression", "T.nnet.sigmoid(logits)", "logits"),
)
add_mutants(
    wsdec.check_novelty,
    "wsdec_theano.model.matching",
    ("the novelty's center", "v - T.dot(mean_weights, v)[step_videos]", "v"),
    ("the novelty's scale", " / T.sqrt(compute_video_means(T.sqr(centered)) + 1e-8)", ""),
)
add_mutants(
    wsdec.check_word_dropout,
    "wsdec_theano.model.matching",
    ("word dropout", "seed is None or not self.p", "self.p"),
)
add_mutants(
    wsdec.check_localizer,
    "wsdec_theano.model.localizer",
    ("the sentence's query", "text_index, video_state,", "text_index, text_state,"),
    ("the video's query", "video_index, text_state,", "video_index, video_state,"),
    ("attention_scale", "settings.attention_scale", "1"),
    ("the fusion's product", "T.mul", "T.add"),
    ("the fusion's sum", "L.ElemwiseSumLayer([x, y])", "x"),
    ("the fusion's ReLU", "nonlinearities.rectify", "nonlinearities.tanh"),
    ("the refinement", "T.nnet.sigmoid(a)", "T.nnet.sigmoid(-a)"),
)
add_mutants(
    wsdec.check_captioner,
    "wsdec_theano.model.captioner",
    ("the first state", "StateLayer(states, *location)", "StateLayer(states, *location[:2])"),
    (
        "the context",
        "linear_layer(context,",
        "linear_layer(L.NonlinearityLayer(context, T.zeros_like),",
    ),
)
add_mutants(
    wsdec.check_captioner,
    "wsdec_theano.model.network",
    ("the previous word", "C[position - 1]", "C[position]"),
)
add_mutants(
    wsdec.check_beam_search,
    "wsdec_theano.inference.beam_search",
    ("the beam's width", "reshape(n, -1), beam)", "reshape(n, -1), 1)"),
    ("the beam's sums", "score[:, None] + log_p", "log_p"),
    ("the beam's end", "ended = tokens[:, -1] == END", "ended = tokens[:, -1] < 0"),
    ("the beam's early stop", "if not active.any():", "if not active.all():"),
    ("the beam's length", "(length == max_words)", "(length == max_words - 1)"),
)

ALGORITHM1 = "wsdec_theano.training.algorithm1"
NO_CYCLE = ("Algorithm 1, line 12", "self.run_cycle_step(lr, rng, V, C, targets.video_index)", "{}")
NO_ANCHORS = ("Algorithm 1, line 23", "if label.any() or settings.L_m:", "if False:")
add_mutants(
    schedule.check_loops,
    "lasagne_daps.common.runs.training_loop",
    ("Algorithm 1, line 1", "run_epoch(epoch, np", "run_epoch(epoch + 1, np"),
    ("Algorithm 1, lines 9 and 34", "run_epoch(epoch, np", "run_epoch(0, np"),
    ("Algorithm 1, line 11", "< count_epochs():", "< count_epochs() - 1:"),
    ("Algorithm 1, line 36", "if trainer.should_keep(history):", "if not epoch:"),
)
add_mutants(
    schedule.check_loops,
    ALGORITHM1,
    ("Algorithm 1, line 2", "if epoch < pretrain_epochs:", "if epoch < pretrain_epochs - 1:"),
    (
        "Algorithm 1, line 3",
        "D(settings.pretrain_batch, rng, PRETRAINING)",
        '[*D(3, rng, "")][1:]',
    ),
    NO_CYCLE,
    ("Algorithm 1, line 13", "D(settings.batch, rng, CYCLE)", '[*D(3, rng, "")][:1] * 2'),
    NO_ANCHORS,
    ("Algorithm 1, line 24", "D(settings.anchor_batch, rng, ANCHOR)", '[*D(3, rng, "")][1:]'),
)
add_mutants(
    schedule.check_loops,
    "wsdec_theano.schedule",
    ("Algorithm 1, lines 12 and 23", "if settings.anchor_first else", "if True else"),
)
add_mutants(
    schedule.check_random_choice,
    "wsdec_theano.training.trainer",
    ("Algorithm 1, lines 4, 14 and 25", "int(rng.integers(len(ids)))", "0"),
    ("Algorithm 1, line 4", "self.sentences[name][i] for", "self.sentences[min(videos)][i] for"),
)
add_mutants(
    schedule.check_caption_scoring,
    "wsdec_theano.training.trainer",
    ("Algorithm 1, line 28", "references[i // n]", "references[0]"),
    ("Algorithm 1, line 28", "sentence_scores(pairs)", "sentence_scores([p[::-1] for p in pairs])"),
)
add_mutants(
    algorithm1.check_pretraining,
    ALGORITHM1,
    ("Algorithm 1, line 5", "np.tile(FAKE_PROPOSAL,", "np.tile((0.5, 0.9),"),
    ("Algorithm 1, line 6", "seed=seed).log_likelihood.mean()", "seed=seed).log_likelihood.sum()"),
    ("Algorithm 1, line 7", "{}, theta_2, {})", "{}, theta_2[1:], {})"),
    ("Algorithm 1, line 7", "decay * settings.pretrain_rate", "settings.learning_rate"),
)
add_mutants(
    algorithm1.check_cycle,
    ALGORITHM1,
    NO_CYCLE,
    (
        "Algorithm 1, line 15",
        "[localizer.segments, *video], seed=seed,",
        "[localizer.segments, *video], deterministic=True,",
    ),
    ("Algorithm 1, line 16", "g.segments: S_1 + delta", "g.segments: S_1"),
    ("Algorithm 1, line 16", "self.settings.noise * rng", "0 * rng"),
    ("Algorithm 1, line 16", 'settings.cycle_caption == "generated"', "False"),
    ("Algorithm 1, line 17", "{**V, localizer.tokens: C_1, localizer.lengths: lengths}", "V"),
    (
        "Algorithm 1, line 18",
        "-forced.log_likelihood.mean()",
        "-0.99 * forced.log_likelihood.mean()",
    ),
    ("Algorithm 1, line 18", "T.sqr(S_2 - target)", "abs(S_2 - target)"),
    ("Algorithm 1, line 18", "target = S_1 if", "target = S_1 + delta if"),
    ("Algorithm 1, line 19", "g.segments: S_1 + delta", "g.segments: no_gradient(S_1) + delta"),
    ("Algorithm 1, line 19", "target = S_1 if", "target = no_gradient(S_1) if"),
    ("Algorithm 1, line 19", "p: self.settings.localizer_rate for", "p: 1 for"),
    ("Algorithm 1, line 20", "(delta, terms, theta_1, theta_2,", "(delta, terms, theta_1, [],"),
)
add_mutants(
    algorithm1.check_anchor_step,
    ALGORITHM1,
    NO_ANCHORS,
    (
        "Algorithm 1, line 26",
        "np.tile(anchors, (video_count",
        "np.tile(anchors[::-1], (video_count",
    ),
    ("Algorithm 1, line 26", "batch.caption(videos,", "batch.caption(0 * videos,"),
    ("Algorithm 1, line 29, ties", "widths == widths.min(axis=1, keepdims=True)", "best"),
    ("Algorithm 1, line 27", "logsoftmax(confidence)", "logsoftmax(T.tanh(confidence))"),
    ("Algorithm 1, line 29", "score == score.max(", "score == score.min("),
    ("Algorithm 1, line 29", "label[tied] = 0", "pass"),
    ("Algorithm 1, line 30", "-(label * log_p)", "-(label * T.exp(log_p))"),
    ("Algorithm 1, line 31", "theta_1(), self.settings.anchor_rate)", "theta_1(), 1)"),
)

ALGORITHM2 = "wsdec_theano.inference.algorithm2"
add_mutants(
    algorithm2.check_fixed_point,
    ALGORITHM2,
    ("Eq. 18 and 19", "C = cycle.caption(video_index, S)", "pass"),
)
add_mutants(
    algorithm2.check_iou,
    "lasagne_daps.common.segments",
    ("Eq. 22, the union", " - intersection\n", "\n"),
    ("Eq. 22, the intersection", "np.maximum(intersection, 0)", "abs(intersection)"),
)
add_mutants(
    algorithm2.check_initial_segments,
    ALGORITHM2,
    ("Algorithm 2, line 2", "(settings.starts, 2)", "(settings.starts - 1, 2)"),
    ("Algorithm 2, line 3", 'settings.start_draw == "fixed"', "False"),
    ("Algorithm 2, line 3", "S_r = rng.random(", "S_r = 0.5 * rng.random("),
)
add_mutants(
    algorithm2.check_merge,
    ALGORITHM2,
    ("C.2, Theta_1", "> settings.stable_iou", "< settings.stable_iou"),
    ("C.2, Theta_2", "> settings.merge_iou", "> 1"),
    ("C.2, the union", "max(after[j, 1], after[i, 1])", "after[j, 1]"),
    ("C.2, each video alone", "int(video_index[i])", "0"),
)
add_mutants(
    algorithm2.check_inference,
    ALGORITHM2,
    ("Algorithm 2, line 1", "range(settings.rounds)", "range(1, settings.rounds)"),
    (
        "Algorithm 2, line 4",
        "cycle.caption(video_index, S), []",
        "cycle.caption(video_index, S[::-1]), []",
    ),
    ("Algorithm 2, lines 5 and 11", "range(settings.rounds)", "range(0)"),
    (
        "Algorithm 2, line 6",
        "cycle.localize(video_index, C)",
        "cycle.localize(video_index, C[::-1])",
    ),
    (
        "Algorithm 2, lines 7 and 8",
        "= merge_segments(video_index, S, S_new, settings)",
        "= video_index, S_new",
    ),
    (
        "Algorithm 2, line 9",
        "merge_segments(video_index, S, S_new,",
        "merge_segments(video_index, S_new, S,",
    ),
    ("Algorithm 2, line 10", "C = cycle.caption(video_index, S)", "C = C[: len(S)]"),
    ("Algorithm 2, line 13", "Events(video_index, S, C,", "Events(video_index, S, C[::-1],"),
)

add_mutants(
    additions.check_sgd,
    "lasagne_daps.common.nn.optimizers",
    ("momentum", "rate, momentum)", "rate, 0)"),
    ("clipping", "if max_norm and grads:", "if False:"),
    ("decay", "+ weight_decay * p", "- weight_decay * p"),
    engine="stock",
)
add_mutants(
    additions.check_dropout,
    "lasagne_daps.common.runtime.ops",
    ("dropout's scale", "1 / (1 - self.p)", "1"),
    ("dropout's rate", "round(p * 2**16)", "round(p * 2**15)"),
)
add_mutants(
    additions.check_anchor_head,
    "lasagne_daps.model.anchor_head",
    ("the anchor head's states", "[at_start, at_end, inside]", "[at_end, at_start, inside]"),
    ("the anchor head's length", "length + d_end - d_start", "length + d_end"),
)
add_mutants(
    additions.check_positions, "wsdec_theano.model.encoders", ("the ramp", "2 * t - 1", "t")
)
add_mutants(
    additions.check_matching,
    "wsdec_theano.model.matching",
    ("the cosine", "T.dot(_normalize_rows(q),", "T.dot(q,"),
    ("the mean word", " / T.cast(lengths, x.dtype)[:, None]", ""),
    ("the video index", "matches.shape[1] + video_index", "matches.shape[1]"),
)
