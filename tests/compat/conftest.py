import pytest

from tests.training.support import simulate_donor


@pytest.fixture(scope="session")
def donor(tmp_path_factory):
    return simulate_donor(tmp_path_factory.mktemp("donor"))


@pytest.fixture(scope="session")
def demo_directory(real_data):
    """DeepMosaic's demo inputs, with the outputs that it gives for them."""
    return real_data / "formats" / "deepmosaic"
