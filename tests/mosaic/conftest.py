import pytest

from smalti.simulate.genome import make_genome


@pytest.fixture(scope="session")
def genome(tmp_path_factory):
    fasta = tmp_path_factory.mktemp("genome") / "ref.fa"
    return make_genome(fasta, {"chr1": 60_000, "chr2": 30_000}, seed=3, repeats=0)
