"""Regularized canonical correlation analysis (CCA) between videos and their sentences."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from lasagne_daps.common.features import Features
from wsdec_theano.model.batches import pack_sequences, read_videos
from wsdec_theano.model.canonical import Projections
from wsdec_theano.model.network import Network
from wsdec_theano.model.vocabulary import Vocabulary

# Character n-grams let the inflections of a word, such as "opens" and "opening", share weights.
NGRAM_LENGTH = 4
# The principal components of the videos that are kept. This bounds the time for wide features.
MAX_COMPONENTS = 512
# The ridge penalties, as multiples of a component's mean variance and of the text's total variance.
VIDEO_PENALTY, TEXT_PENALTY = 2, 0.03
# The constant coordinate of a projected step, as a multiple of the videos' root mean square norm.
# Without it, a window of noise has a high cosine with any sentence if the space has a low rank.
CONSTANT_COORDINATE = 1


def fit_projections(
    network: Network,
    features: Features,
    sentences: Mapping[str, Sequence[str]],
    vocabulary: Vocabulary,
    segments: Mapping[str, np.ndarray] | None = None,
) -> Projections | None:
    """Fit the canonical embedding of `network`, with one pair of vectors for each video.

    `segments` has each sentence's start and end as fractions of its video, if training reads
    timestamps. The result is None if the videos all have the same words or the same features.
    """
    names, standardized = sorted(sentences), network.standardized
    mean, scale = standardized.mean.get_value(), standardized.scale.get_value()
    videos = np.zeros((len(names), features.width))
    for vector, name in zip(videos, names, strict=True):
        steps = (read_videos(features, [name]).steps - np.asarray(mean)) / np.asarray(scale)
        vector[:] = pool_segments(steps, segments[name]) if segments else pool_novel_steps(steps)
    documents = [" ".join(sentences[name]) for name in names]
    word_vectors, texts = compute_tf_idf(documents, vocabulary)
    center = videos.mean(axis=0)
    if _compute_variance(texts) < 1e-9 or not np.ptp(videos, axis=0).any():
        return None
    width = network.settings.canonical_width
    video_map, text_map = solve_cca(normalize(videos - center), texts, width - 1)
    # Both scales are arbitrary. Unit norms keep them far above the epsilon of the cosine.
    video_map /= _compute_rms_norm((videos - center) @ video_map)
    words = word_vectors @ text_map
    words /= _compute_rms_norm(words)
    padding = (0, 0), (0, width - video_map.shape[1])
    words, video_map = np.pad(words, padding), np.pad(video_map, padding)
    bias = -center @ video_map
    bias[-1] = CONSTANT_COORDINATE
    return Projections(words, video_map, bias)


def pool_novel_steps(steps: np.ndarray) -> np.ndarray:
    """Average the steps, weighted by the fourth power of their distance from the video's mean."""
    weights = np.square(steps - steps.mean(axis=0), dtype=float).sum(axis=1) ** 2
    return np.average(steps, axis=0, weights=weights if weights.any() else None)


def pool_segments(steps: np.ndarray, segments: np.ndarray) -> np.ndarray:
    """Average the means of the steps that each (start, end) fraction overlaps."""
    starts = np.minimum(segments[:, 0] * len(steps), len(steps) - 1).astype(int)
    ends = np.maximum(np.ceil(segments[:, 1] * len(steps)).astype(int), starts + 1)
    return np.mean([steps[i:j].mean(axis=0) for i, j in zip(starts, ends, strict=True)], axis=0)


def compute_tf_idf(
    documents: Sequence[str], vocabulary: Vocabulary
) -> tuple[sparse.csr_matrix, sparse.csr_matrix]:
    """Return the TF-IDF vectors of the tokens, and of the documents, over character n-grams.

    A document's vector is the sum of its tokens' vectors, scaled to unit norm. Special tokens,
    punctuation and the n-grams that all documents have are zero.
    """
    words = [word if vocabulary.has_known_word(word) else "" for word in vocabulary.words]
    if not any(words):
        return sparse.csr_matrix((len(words), 1)), sparse.csr_matrix((len(documents), 1))
    vectorizer = CountVectorizer(analyzer="char_wb", ngram_range=(NGRAM_LENGTH, NGRAM_LENGTH))
    ngrams = vectorizer.fit_transform(words)  # (tokens, n-grams)
    tokens, lengths = pack_sequences([vocabulary.encode(text) for text in documents])
    coordinates = np.repeat(np.arange(len(documents)), lengths), tokens
    shape = len(documents), len(words)
    counts = sparse.csr_matrix((np.ones(len(tokens)), coordinates), shape) @ ngrams
    frequencies = counts.getnnz(axis=0)
    idf = sparse.diags(np.log(len(documents) / np.maximum(frequencies, 1)))
    return ngrams @ idf, normalize(counts @ idf)


def solve_cca(
    videos: np.ndarray, texts: sparse.csr_matrix, max_width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the canonical directions of both inputs, each scaled by its correlation.

    The rows of `videos` and `texts` are pairs. Each result has a row for each column of its input,
    and at most `max_width` columns, by decreasing correlation.
    """
    videos, dimension = videos - videos.mean(axis=0), videos.shape[1]
    _, singular_values, components = randomized_svd(
        videos, MAX_COMPONENTS, n_iter=2, random_state=0
    )
    penalty = VIDEO_PENALTY * np.square(videos).sum() / min(dimension, MAX_COMPONENTS)
    whitening = components.T / np.sqrt(singular_values**2 + penalty)
    whitened = videos @ whitening
    ridge = Ridge(TEXT_PENALTY * len(videos) * _compute_variance(texts), solver="sparse_cg")
    regression = ridge.fit(texts, whitened).coef_.reshape(whitened.shape[1], -1).T
    # The eigenvalues of this matrix are the squared canonical correlations.
    eigenvalues, directions = np.linalg.eigh(whitened.T @ (texts @ regression))
    directions = directions[:, ::-1][:, :max_width]
    correlations = np.sqrt(eigenvalues[::-1][:max_width].clip(0))
    return whitening @ directions * correlations, regression @ directions


def _compute_variance(rows: sparse.csr_matrix) -> float:
    """Return the sum of the columns' variances."""
    return rows.power(2).sum() / rows.shape[0] - np.square(rows.mean(axis=0)).sum()


def _compute_rms_norm(rows: np.ndarray) -> float:
    return float(np.sqrt(np.square(rows).sum(axis=1).mean())) or 1
