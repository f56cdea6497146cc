import pytest

from smalti.genome.contigs import ContigNames, normalize_contig_name


@pytest.mark.parametrize(
    ("alias", "expected_name"),
    [("chr1", "chr1"), ("Chr1", None), ("MT", "chrM"), ("chrUn_GL1", "un_gl1"), ("2", None)],
)
def test_alias_resolves_unless_ambiguous(alias, expected_name):
    assert ContigNames(["1", "chr1", "chrM", "un_gl1"]).resolve_alias(alias) == expected_name


@pytest.mark.parametrize(
    ("accession", "expected_name"),
    [("NC_000001.11", "1"), ("NC_000024.10", "Y"), ("NC_060947.1", "X"), ("NC_012920.1", "MT")],
)
def test_refseq_accession_is_an_alias(accession, expected_name):
    assert normalize_contig_name(accession) == expected_name
