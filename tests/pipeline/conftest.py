import pytest

from smalti.simulate.demo import write_demo


@pytest.fixture(scope="session")
def demo_directory(tmp_path_factory):
    """The demo's data: blood.bam, skin.bam, north.vcf.gz, south.vcf.gz, ref.fa and targets.bed."""
    directory = tmp_path_factory.mktemp("demo")
    write_demo(directory)
    return directory
