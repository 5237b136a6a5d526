"""The closed-form embedding of `tuned` and `supervised`."""

import numpy as np
import pytest
from scipy import linalg, sparse

from lasagne_daps.common.features import make_array_features
from lasagne_daps.common.runs.checkpoints import Checkpoint, get_values
from wsdec_theano.model.network import Network
from wsdec_theano.model.vocabulary import Vocabulary
from wsdec_theano.recipes import RECIPES
from wsdec_theano.training import cca
from wsdec_theano.training.trainer import Trainer

SETTINGS = RECIPES["tuned"].override("width=2 match_width=2 anchor_widths=0.4 L_c=0")
WORDS = "opens", "drinks", "sleeps"


def fit_projections(videos, texts):
    sentences = {f"v{index}": [text] for index, text in enumerate(texts)}
    vocabulary = Vocabulary.from_sentences(texts, 100, min_count=1)
    network = Network(SETTINGS, videos[0].shape[1], len(vocabulary.words))
    features = make_array_features(dict(zip(sentences, videos, strict=True)), 16)
    return cca.fit_projections(network, features, sentences, vocabulary), vocabulary


@pytest.mark.parametrize(("count", "dimension"), [(40, 5), (6, 9), (20, 1)])
def test_the_directions_solve_the_generalized_eigenproblem(count, dimension):
    rng = np.random.default_rng(count)
    x, y = rng.normal(3, 1, (count, dimension)), rng.random((count, 7)).round()
    video_map, text_map = cca.solve_cca(x, sparse.csr_matrix(y), 3)

    covariance = np.cov(x.T, y.T, bias=True) * count
    xx, xy = np.hsplit(covariance[:dimension], [dimension])
    yy = covariance[dimension:, dimension:]
    xx = xx + 2 * np.trace(xx) / dimension * np.eye(dimension)
    yy = yy + 0.03 * np.trace(yy) * np.eye(7)
    cross = np.block([[0 * xx, xy], [xy.T, 0 * yy]])
    correlations, vectors = linalg.eigh(cross, linalg.block_diag(xx, yy))
    expected = (np.sqrt(2) * vectors * correlations)[:, ::-1][:, : min(3, dimension)]
    actual = np.vstack([video_map, text_map])
    # The outer product does not depend on the signs of the directions.
    np.testing.assert_allclose(actual @ actual.T, expected @ expected.T, atol=1e-4)


def test_inflections_share_ngrams_and_common_words_are_zero():
    documents = ["he opens, he opens.", "he opened", "he sits"]
    vocabulary = Vocabulary.from_sentences(documents, 100, min_count=1)
    vectors, texts = (matrix.toarray() for matrix in cca.compute_tf_idf(documents, vocabulary))
    by_word = dict(zip(vocabulary.words, vectors, strict=True))
    assert {word for word, vector in by_word.items() if vector.any()} == {"opens", "opened", "sits"}
    # " ope" and "open" are in two of the three documents.
    assert by_word["opens"] @ by_word["opened"] == pytest.approx(2 * np.log(3 / 2) ** 2)
    np.testing.assert_allclose(texts[0], by_word["opens"] / np.linalg.norm(by_word["opens"]))


def test_pooling_weights():
    steps = np.array([[0.0], [0], [3]])
    assert cca.pool_novel_steps(steps) == pytest.approx(3 * 16 / 18)
    assert cca.pool_novel_steps(steps[2:]) == 3
    assert cca.pool_segments(steps, np.array([[0.4, 0.7], [1, 1], [0, 0]])) == pytest.approx(1.5)


@pytest.mark.parametrize(
    ("texts", "scale"), [(["a dog"] * 3, 1), ([".", ",", "."], 1), (["dog", "cat", "cow"], 0)]
)
def test_identical_words_or_features_give_no_embedding(texts, scale):
    videos = scale * np.random.default_rng(0).standard_normal((3, 5, 4))
    assert fit_projections(videos, texts)[0] is None


def test_noise_has_a_low_cosine_in_a_space_of_low_rank():
    videos = np.random.default_rng(0).normal(0, 0.5, (60, 20, 8))
    for index, video in enumerate(videos):
        video[5:10, index % 3] += 4
    projections, vocabulary = fit_projections(videos, WORDS * 20)
    query = projections.words[vocabulary.words.index("opens")]
    steps = videos @ projections.features + projections.bias
    cosines = (steps @ query / np.linalg.norm(steps, axis=2) / np.linalg.norm(query)).max(axis=1)
    assert cosines[::3].min() > 0.65
    assert np.delete(cosines, np.s_[::3]).max() < 0.5


def test_training_fits_the_embedding_once_and_fine_tuning_disables_it(tmp_path):
    rng = np.random.default_rng(0)
    sentences = {f"v{index}": [word] for index, word in enumerate(WORDS * 2)}
    features = make_array_features({name: rng.random((9, 4)) for name in sentences}, 16)
    trainer = Trainer(features, sentences, SETTINGS, None)
    assert get_values(trainer.weights)["localizer.canonical_linear.enabled"] == 0
    trainer.run_epoch(0, rng)
    weights, network = get_values(trainer.weights), trainer.algorithm.network
    expected = cca.fit_projections(network, features, sentences, trainer.vocabulary)
    assert weights["localizer.canonical_linear.enabled"] == 1
    np.testing.assert_allclose(weights["localizer.canonical_linear.W"], expected.features, 1e-6)
    np.testing.assert_allclose(weights["localizer.canonical_embedding.W"], expected.words, 1e-6)

    about = trainer.about | {"recipe": "tuned", "inputs": ""}
    Checkpoint("wsdec", {}, about, weights).save(tmp_path / "model.npz")
    trainer = Trainer(features, sentences, SETTINGS, None, init=tmp_path / "model.npz")
    assert get_values(trainer.weights)["localizer.canonical_linear.enabled"] == 1
    trainer.run_epoch(0, rng)
    assert get_values(trainer.weights)["localizer.canonical_linear.enabled"] == 0
