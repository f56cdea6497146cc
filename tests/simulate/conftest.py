import pytest

from smalti.simulate.genome import make_genome
from smalti.simulate.people import draw_person, plant_mosaics


@pytest.fixture(scope="session")
def genome(tmp_path_factory):
    return make_genome(tmp_path_factory.mktemp("genome") / "ref.fa", {"chr1": 40_000, "chr2": 20_000}, seed=1)


@pytest.fixture(scope="session")
def individual(genome):
    return plant_mosaics(genome, draw_person(genome, seed=1), [0.05, 0.2] * 30, seed=1)
