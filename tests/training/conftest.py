import pytest

from smalti.training.collect import CollectionConfig, collect_examples
from tests.training.support import COMPACT_CLASSIFIER, simulate_donor


@pytest.fixture(scope="session")
def donor(tmp_path_factory):
    return simulate_donor(tmp_path_factory.mktemp("donor"))


@pytest.fixture(scope="session")
def unlabelled_samplesheet(donor):
    """A labels samplesheet that asks for the donor to be self-labelled."""
    path = donor.reads.with_name("unlabelled.csv")
    path.write_text("sample,reads\ndonor,donor.bam\n")
    return path


@pytest.fixture(scope="session")
def self_labelled_examples(donor, unlabelled_samplesheet):
    return collect_examples(unlabelled_samplesheet, COMPACT_CLASSIFIER, CollectionConfig(donor.fasta))


@pytest.fixture(scope="session")
def labels(donor):
    """A labels samplesheet of the donor's mosaic and germline SNVs."""
    snvs = [variant for variant in donor.truth if len(variant["ref"]) == len(variant["alt"]) == 1]
    lines = (
        f"donor,donor.bam,{snv['contig']},{snv['pos'] + 1},{snv['ref']},{snv['alt']},{snv['label']}\n"
        for snv in snvs
    )
    path = donor.reads.with_name("labels.csv")
    path.write_text("".join(["sample,reads,chrom,pos,ref,alt,label\n", *lines]))
    return path


@pytest.fixture(scope="session")
def labelled_examples(donor, labels):
    return collect_examples(labels, COMPACT_CLASSIFIER, CollectionConfig(donor.fasta))
