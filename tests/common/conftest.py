import pytest

from tests.helpers.videos import write_random_weights


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    return write_random_weights(tmp_path_factory.mktemp("weights") / "random.pkl")


@pytest.fixture(scope="session")
def peer(torch):
    from experiments.baselines import c3d

    return c3d
