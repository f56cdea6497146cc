import numpy as np
import pytest

from smalti.genome.bases import decode_bases
from smalti.genome.reference import Reference
from smalti.io.vcf_writer import write_vcf
from smalti.rates.counting.cohort import WINDOW_LENGTH, CohortReader
from smalti.rates.counting.selection import AlleleSelection
from tests.support import write_fasta


@pytest.mark.parametrize("name", ["indexed.vcf.gz", "unindexed.vcf"])
def test_padded_snv_belongs_to_the_window_of_its_own_position(tmp_path, name):
    reference = Reference(write_fasta(tmp_path / "ref.fa", {"1": "A" * (WINDOW_LENGTH + 10)}))
    write_vcf(tmp_path / name, reference.lengths, [], [("1", WINDOW_LENGTH - 1, "AAA", "CAA,AGA", ".")])
    cohort = CohortReader([tmp_path / name], reference, AlleleSelection())
    cohort.load_unindexed_files(1)

    windows = [
        cohort.read_alleles("1", np.array([[start, start + WINDOW_LENGTH]])) for start in (0, WINDOW_LENGTH)
    ]

    assert [(alleles["position"].tolist(), decode_bases(alleles["alt"])) for alleles in windows] == [
        ([WINDOW_LENGTH - 1], "C"),
        ([WINDOW_LENGTH], "G"),
    ]
