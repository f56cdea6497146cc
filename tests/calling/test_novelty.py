import numpy as np
import pytest

from smalti.annotation.annotator import AnnotationPaths, Annotator
from smalti.calling.genotyping.novelty import estimate_novel_fraction
from smalti.calling.sample.statistics import GERMLINE_SITE
from smalti.genome.bases import C
from smalti.genome.reference import Reference
from smalti.io.vcf_writer import write_vcf
from tests.support import write_fasta

SITE_COUNT = 3000


@pytest.mark.parametrize(
    ("contig", "novel_fraction", "expected"),
    [("1", 0, 0.01), ("1", 0.3, 0.3), ("1", 0.98, 0.96), ("2", 0, 0.1)],
)
def test_fraction_is_measured_at_heterozygous_sites(tmp_path, contig, novel_fraction, expected):
    reference = Reference(write_fasta(tmp_path / "ref.fa", {"1": "A" * SITE_COUNT, "2": "A" * SITE_COUNT}))
    sites = np.zeros(SITE_COUNT, GERMLINE_SITE)
    sites["pos"] = np.arange(SITE_COUNT)
    sites["alt"] = C
    sites["depth"] = 30
    sites["alt_count"] = np.resize([16, 30], SITE_COUNT)
    is_listed = (sites["alt_count"] == 30) | (np.random.default_rng(0).random(SITE_COUNT) >= novel_fraction)
    records = [("1", position, "A", "C", "AF=0.1") for position in sites["pos"][is_listed]]
    path = tmp_path / "population.vcf.gz"
    write_vcf(path, reference.lengths, ['##INFO=<ID=AF,Number=A,Type=Float,Description="">'], records)
    annotator = Annotator(AnnotationPaths(population=[path]), reference)
    assert estimate_novel_fraction({contig: sites}, annotator) == pytest.approx(expected, rel=0.12)
