"""NumPy reference for the WS-DEC supplement, for one sequence at a time.

The supplement omits the attention, the fusion and the soft mask, so they follow the authors'
released model. Segments are (center, width) in fractions of the video. Token 0 begins a sentence,
and token 1 ends it. Numbers in comments are the lines of Algorithms 1 and 2.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit as sigma
from scipy.special import log_softmax, softmax

EPSILON, MIN_WIDTH = 1e-4, 0.01
FAKE_PROPOSAL = np.array([0.5, 1])
_CENTERS = [*np.array([1, 2, 3]) / 4, *np.array([1, 3, 5]) / 6, *np.arange(1, 16, 2) / 16, 1 / 2]
ANCHORS = np.column_stack([_CENTERS, [1 / 2] * 3 + [1 / 3] * 3 + [1 / 8] * 8 + [1]])
Arrays = Sequence[np.ndarray] | np.ndarray


def run_gru(
    x: np.ndarray,
    W_x: np.ndarray,
    W_h: np.ndarray,
    b_x: np.ndarray,
    b_h: np.ndarray,
    h_0: np.ndarray | None = None,
) -> np.ndarray:
    """Apply Eq. 20 or 21 to a sequence `x` of shape (steps, features), from `h_0` or from zero."""
    h, outputs = np.zeros(len(W_h)) if h_0 is None else h_0, []
    for x_t in x:
        a, b = (x_t @ W_x).reshape(3, -1) + b_x, (h @ W_h).reshape(3, -1) + b_h
        r, z = sigma(a[0] + b[0]), sigma(a[1] + b[1])
        h = (1 - z) * np.tanh(a[2] + r * b[2]) + z * h
        outputs.append(h)
    return np.array(outputs)


def compute_context(v: np.ndarray, S: np.ndarray, mask_scale: float) -> np.ndarray:
    """Return the means of `v` under soft masks before, inside and after the segment `S`."""
    alpha, beta = (mask_scale * (np.arange(len(v)) - len(v) * edge) for edge in to_bounds(S))
    masks = sigma(-alpha), sigma(alpha) - sigma(beta), sigma(beta)
    return np.concatenate([mask @ v / (mask.sum() + EPSILON) for mask in masks])


def get_state_at_end(h: np.ndarray, S: np.ndarray) -> np.ndarray:
    """Return the encoder's state at the end of the segment `S`."""
    return h[int(len(h) * np.clip(to_bounds(S)[1], 0, 1 - EPSILON))]


def apply_attention(f: np.ndarray, q: np.ndarray, W: np.ndarray) -> np.ndarray:
    """Return the mean of the outputs `f`, weighted by a softmax of their scores for query `q`."""
    return softmax(f @ W @ q / np.sqrt(len(q))) @ f


def apply_batch_norm(
    x: np.ndarray, weights: Mapping[str, np.ndarray], name: str, training: bool
) -> np.ndarray:
    """Normalize `x` with its own statistics if `training`, and else with the running ones."""
    gamma, beta, mean, variance = (
        weights[f"{name}.{param}"] for param in ("gamma", "beta", "mean", "variance")
    )
    if training:
        mean, variance = x.mean(axis=0), x.var(axis=0)
    return gamma * (x - mean) / np.sqrt(variance + 1e-5) + beta


def refine_best_anchor(
    scores: np.ndarray, refinements: np.ndarray, training: bool, signed: bool
) -> np.ndarray:
    """Return the anchor with the highest score, plus its refinement.

    The width can shrink only if `signed`. Unless `training`, the result is clipped to the video.
    """
    c, w = (ANCHORS + refinements.reshape(-1, 2) - [0.15, 0.15 * signed])[scores.argmax()]
    S, max_end = np.array([c, max(w, MIN_WIDTH)]), 1 - EPSILON
    if training:
        return S
    return to_center_width(*np.clip(to_bounds(S), [0, MIN_WIDTH], [max_end - MIN_WIDTH, max_end]))


@dataclass(frozen=True)
class Model:
    """The captioner g and the localizer l. `weights` has the names of a checkpoint."""

    weights: Mapping[str, np.ndarray]
    mask_scale: float
    signed: bool
    beam_size: int
    max_words: int
    attention_scale: float = 1

    def encode_video(self, network: str, V: np.ndarray) -> np.ndarray:
        """Apply Eq. 20 with the encoder of `network`, which is "captioner" or "localizer"."""
        x = (V - self.weights["features.mean"]) / self.weights["features.scale"]
        return run_gru(x, *self._get_gru_weights(f"{network}.video0"))

    def encode_sentence(self, C: np.ndarray) -> np.ndarray:
        """Apply Eq. 21 to the one-hot vectors of the tokens `C`."""
        W_e = self.weights["localizer.embedding.W"]
        return run_gru(np.eye(len(W_e))[C] @ W_e, *self._get_gru_weights("localizer.text0"))

    def make_decoder(self, V: np.ndarray, S: np.ndarray) -> Callable[..., np.ndarray]:
        """Return a function from tokens to the log-probabilities of the token after each."""
        v, W_e = self.encode_video("captioner", V), self.weights["captioner.embedding.W"]
        context, h_0 = compute_context(v, S, self.mask_scale), get_state_at_end(v, S)
        W_x, W_h, b_x, b_h = self._get_gru_weights("captioner.decoder0")
        W_x = np.vstack([W_x, self.weights["captioner.context.W"]])

        def compute_log_p(tokens: Sequence[int]) -> np.ndarray:
            x = np.array([np.append(W_e[token], context) for token in tokens])
            h = run_gru(x, W_x, W_h, b_x, b_h, h_0)
            return log_softmax(self._apply_dense("captioner.output", h), axis=1)

        return compute_log_p

    def compute_log_likelihood(self, V: np.ndarray, S: np.ndarray, C: np.ndarray) -> float:
        """Return log p(C | V, S)."""
        return self.make_decoder(V, S)(C[:-1])[range(len(C) - 1), C[1:]].sum()

    def caption_segment(self, V: np.ndarray, S: np.ndarray) -> np.ndarray:
        """Return the tokens of g(V, S)."""
        decoder = self.make_decoder(V, S)
        return np.array(beam_search(lambda C: decoder(C)[-1], self.beam_size, self.max_words))

    def compute_heads(
        self, videos: Arrays, sentences: Arrays, training: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the anchors' confidences and refinements for each (video, sentence) pair."""

        def normalize_batch(name: str, x: Arrays) -> np.ndarray:
            return apply_batch_norm(np.array(x), self.weights, f"localizer.{name}_norm", training)

        W_text, W_video = (
            self.attention_scale * self.weights[f"localizer.{k}_attention.W"]
            for k in ("text", "video")
        )
        pairs = [
            (self.encode_video("localizer", V), self.encode_sentence(C))
            for V, C in zip(videos, sentences, strict=True)
        ]
        x = normalize_batch("text", [apply_attention(c, v[-1], W_text) for v, c in pairs])
        y = normalize_batch("video", [apply_attention(v, c[-1], W_video) for v, c in pairs])
        h = np.hstack([self._apply_dense("localizer.fc", np.hstack([x, y])), x * y, x + y])
        for name in "combine0", "combine1":
            h = np.maximum(normalize_batch(name, h @ self.weights[f"localizer.{name}.W"]), 0)
        scores, logits = (self._apply_dense(f"localizer.{k}", h) for k in ("predictor", "refiner"))
        return scores, 0.3 * sigma(logits)

    def localize_sentences(
        self, videos: Arrays, sentences: Arrays, training: bool = False
    ) -> np.ndarray:
        """Return l(V, C) for each (video, sentence) pair."""
        heads = zip(*self.compute_heads(videos, sentences, training), strict=True)
        return np.array([refine_best_anchor(*pair, training, self.signed) for pair in heads])

    def _get_gru_weights(self, name: str) -> list[np.ndarray]:
        return [self.weights[f"{name}.{param}"] for param in ("W_x", "W_h", "b_x", "b_h")]

    def _apply_dense(self, name: str, x: np.ndarray) -> np.ndarray:
        return x @ self.weights[f"{name}.W"] + self.weights[f"{name}.b"]


def L_c(model: Model, videos: Arrays, segments: Arrays, sentences: Arrays) -> float:
    """Return dist(C, C') of Algorithm 1: the negative log-likelihood, averaged over sentences."""
    return -float(np.mean(list(map(model.compute_log_likelihood, videos, segments, sentences))))


def compute_cycle_losses(
    model: Model, videos: Arrays, sentences: Arrays, delta: np.ndarray, C_1: Arrays | None = None
) -> tuple[float, float, Arrays]:
    """Return L_c, L_s and C' of lines 15 to 18. Pass `C_1` to hold C' fixed, for a gradient."""
    S_1 = model.localize_sentences(videos, sentences, training=True)  # 15
    C_1 = list(map(model.caption_segment, videos, S_1 + delta)) if C_1 is None else C_1  # 16
    S_2 = model.localize_sentences(videos, C_1, training=True)  # 17
    return L_c(model, videos, S_1 + delta, sentences), ((S_1 - S_2) ** 2).mean(), C_1  # 18


def L_a(model: Model, videos: Arrays, sentences: Arrays, labels: np.ndarray) -> float:
    """Return L_a of lines 27 and 30. A row of `labels` is a distribution, or all zeros."""
    log_p = log_softmax(model.compute_heads(videos, sentences, training=True)[0], axis=1)
    return -float(np.mean([log_p[i] @ label for i, label in enumerate(labels) if label.any()]))


def run_algorithm2(
    model: Model, V: np.ndarray, S: Arrays, rounds: int, Theta_1: float, Theta_2: float
) -> tuple[Arrays, Arrays]:
    """Return one video's captions and segments, from the initial segments `S`."""
    C = [model.caption_segment(V, S_i) for S_i in S]  # 4
    for _ in range(rounds):  # 5
        S_1 = [model.localize_sentences([V], [C_i])[0] for C_i in C]  # 6
        S = merge_segments(S, S_1, Theta_1, Theta_2)  # 7 to 9
        C = [model.caption_segment(V, S_i) for S_i in S]  # 10
    return C, S  # 13


def merge_segments(S: Arrays, S_1: Arrays, Theta_1: float, Theta_2: float) -> Arrays:
    """Apply the prose of section C.2: drop segments that moved far, and merge overlapping ones."""
    kept: list[tuple[float, float]] = []
    for pair in zip(S, S_1, strict=True):
        old, new = (tuple(np.clip(to_bounds(segment), 0, 1)) for segment in pair)
        if compute_iou(old, new) <= Theta_1:
            continue
        overlaps = [compute_iou(other, new) for other in kept]
        if max(overlaps, default=0) > Theta_2:
            j = int(np.argmax(overlaps))
            kept[j] = min(kept[j][0], new[0]), max(kept[j][1], new[1])
        else:
            kept.append(new)
    return [to_center_width(*segment) for segment in kept]


def to_bounds(S: np.ndarray) -> tuple[float, float]:
    """Convert a (center, width) segment to (start, end)."""
    return S[0] - S[1] / 2, S[0] + S[1] / 2


def to_center_width(start: float, end: float) -> np.ndarray:
    """Convert `start` and `end` to a (center, width) segment."""
    return np.array([(start + end) / 2, end - start])


def compute_iou(a: Sequence[float], b: Sequence[float]) -> float:
    """Return Eq. 22 for two (start, end) segments."""
    intersection = max(0, min(a[1], b[1]) - max(a[0], b[0]))
    return intersection / ((a[1] - a[0]) + (b[1] - b[0]) - intersection)


def beam_search(
    compute_log_p: Callable[[list[int]], np.ndarray], beam_size: int, max_words: int
) -> list[int]:
    """Return the best sentence of a beam search that never stops early."""
    active, finished = [(0.0, [0])], []
    for _ in range(max_words):
        extended = [
            (score + log_p, [*tokens, token])
            for score, tokens in active
            for token, log_p in enumerate(compute_log_p(tokens))
        ]
        best = sorted(extended, reverse=True)[:beam_size]
        finished += [hypothesis for hypothesis in best if hypothesis[1][-1] == 1]
        active = [hypothesis for hypothesis in best if hypothesis[1][-1] != 1]
    return max(finished + [(score, [*tokens, 1]) for score, tokens in active])[1]


class Contraction:
    """A caption-localize cycle with Lipschitz constant 1/2 and the fixed point (0.5, 0.2)."""

    def caption(self, video_index: np.ndarray, segments: np.ndarray) -> list[np.ndarray]:
        """Return each segment as its own caption."""
        return list(segments)

    def localize(self, video_index: np.ndarray, sentences: Sequence[np.ndarray]) -> np.ndarray:
        """Return the midpoint of each caption and the fixed point."""
        return (np.array(sentences) + np.array([0.5, 0.2])) / 2
