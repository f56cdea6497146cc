"""Inputs above a stated limit are refused."""

import gzip
from pathlib import Path

import pytest

from smalti.annotation.gene_files import read_transcripts
from smalti.compat.loader import load_model
from smalti.core import limits
from smalti.core.errors import InputError
from smalti.genome.reference import Reference
from smalti.io.delimited import read_lines
from smalti.io.interval_files import read_regions
from smalti.io.vcf_reader import VcfReader
from smalti.models.model_file import get_default_model_path
from smalti.rates.counts import CountTable, read_counts, write_counts
from tests.support import write_fasta

LIMITS = {name: value for name, value in vars(limits).items() if isinstance(value, limits.SizeLimit)}


@pytest.mark.parametrize("name", LIMITS)
def test_input_above_the_limit_is_refused(tmp_path, monkeypatch, name):
    fasta = write_fasta(tmp_path / "ref.fa", {"1": "ACGT", "2": "ACGT", "3": "ACGT"})
    bed = tmp_path / "a.bed.gz"
    bed.write_bytes(gzip.compress(b"1\t0\t1\n" * 3))
    vcf = tmp_path / "a.vcf"
    vcf.write_text("##fileformat=VCFv4.2\n")
    gtf = tmp_path / "a.gtf"
    gtf.write_text('1\tx\texon\t1\t3\t.\t+\t.\tgene_id "g"; transcript_id "t";\n')
    counts = CountTable.zeros(1)
    counts.sites[:] = 1
    write_counts(counts, tmp_path / "counts.parquet")

    def read_inputs():
        read_regions(bed, Reference(fasta))
        read_lines(bed)
        VcfReader(vcf)
        read_transcripts(gtf)
        load_model(get_default_model_path())
        read_counts(tmp_path / "counts.parquet")

    read_inputs()
    monkeypatch.setattr(limits, name, LIMITS[name]._replace(maximum=2))
    with pytest.raises(InputError, match=f"the limit is 2 {LIMITS[name].unit}"):
        read_inputs()


def test_manual_states_every_limit():
    manual = (Path(__file__).parents[2] / "docs/inputs.md").read_text()
    assert [limit for limit in LIMITS.values() if f"{limit.maximum:,} {limit.unit}" not in manual] == []
