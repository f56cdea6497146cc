"""`spike` on long reads."""

import numpy as np
import pysam
import pytest

from smalti.alignment.random_variants import draw_variants
from smalti.alignment.variant_arrays import create_variants, format_alleles
from smalti.core.errors import InputError
from smalti.genome.bases import decode_bases
from smalti.simulate.genome import make_genome
from smalti.simulate.long_reads import simulate_long_reads
from smalti.simulate.people import draw_person
from smalti.simulate.settings import LongReadLibrary
from smalti.simulate.spike.record_editing import edit_long_record
from smalti.simulate.spike.splicing import AlignedSequence, splice_variants
from tests.calling.calls import run_mosaic
from tests.simulate.support import read_bam


def parse_cigar(text):
    read = pysam.AlignedSegment()
    read.cigarstring = text
    return read.cigartuples


@pytest.mark.parametrize(
    ("sequence", "cigar", "variant", "expected_sequence", "expected_cigar"),
    [
        ("GCAAAATCGT", "10M", (1, "CA", "C"), "GCAAATCGT", "2M1D7M"),
        ("GCAAAAATCGT", "2M1I8M", (1, "CA", "C"), "GCAAATCGT", "2M1D7M"),
        ("GCAAAAATCGT", "2M1I8M", (1, "C", "CA"), "GCAAAAAATCGT", "2M2I8M"),
        ("GCAAATCGT", "2M1D7M", (1, "C", "CA"), "GCAAAATCGT", "10M"),
        ("TTGCAAAATCGT", "3H2S10=", (6, "TC", "GG"), "TTGCAAAAGGGT", "3H2S10M"),
        ("GCAAAAACGT", "10M", (6, "T", "G"), "GCAAAAACGT", "10M"),
        ("GCAAAATCGT", "10M", (7, "CGT", "C"), "GCAAAATCGT", "10M"),
    ],
)
def test_splicing_at_sequencing_errors_and_ends(sequence, cigar, variant, expected_sequence, expected_cigar):
    read = AlignedSequence(sequence, bytes(len(sequence)), parse_cigar(cigar))
    edited = splice_variants(read, 0, 10, create_variants(*([value] for value in variant)))
    assert edited == (expected_sequence, bytes(len(expected_sequence)), parse_cigar(expected_cigar))


def test_read_with_more_operations_than_bam_stores_inline(tmp_path):
    genome = make_genome(tmp_path / "ref.fa", {"chr1": 100_000}, repeats=0)
    bases = genome.fetch_bases("chr1")
    haplotype = decode_bases(bases)
    header = pysam.AlignmentHeader.from_references(["chr1"], [len(bases)])
    read = pysam.AlignedSegment(header)
    read.query_name = "read"
    read.reference_id = 0
    read.reference_start = 0
    # The first 70 kb have an inserted A after every two bases.
    noisy_sequence = "".join(haplotype[start : start + 2] + "A" for start in range(0, 70_000, 2))
    read.query_sequence = noisy_sequence + haplotype[70_000:]
    read.cigarstring = "2M1I" * 35_000 + "30000M"
    read.set_tags([("NM", 0), ("MM", "C+m,1;")])
    positions = np.arange(len(bases))
    is_eligible = (positions > 71_000) & (positions < 99_000)
    rng = np.random.default_rng(0)
    variants = draw_variants(bases, 0, is_eligible, 40, None, rng)
    refs, alts = (alleles.to_pylist() for alleles in format_alleles(variants))
    for position, ref, alt in reversed(list(zip(variants["pos"].tolist(), refs, alts, strict=True))):
        haplotype = haplotype[:position] + alt + haplotype[position + len(ref) :]

    assert edit_long_record(read, variants, genome.reference, "chr1")
    with pysam.AlignmentFile(tmp_path / "read.bam", "wb", header=header) as bam_file:
        bam_file.write(read)
    (stored_read,) = read_bam(tmp_path / "read.bam")
    assert stored_read.query_sequence == noisy_sequence + haplotype[70_000:]
    assert stored_read.reference_end == len(bases)
    gap_length = sum(abs(len(ref) - len(alt)) for ref, alt in zip(refs, alts, strict=True))
    assert stored_read.get_tags() == [("NM", 35_000 + gap_length)]


@pytest.fixture(scope="module")
def long_genome(tmp_path_factory):
    return make_genome(tmp_path_factory.mktemp("long") / "ref.fa", {"chr1": 40_000}, seed=2)


def list_carriers(reads, record):
    """Return the reads that gained the ALT allele, given (original, edited) pairs."""

    def get_bases(read):
        pairs = read.get_aligned_pairs(matches_only=True)
        offsets = [offset for offset, position in pairs if record.start - 5 <= position < record.stop + 60]
        return read.query_sequence[offsets[0] : offsets[-1]] if offsets else ""

    nearby_reads = (pair for pair in reads if pair[0].get_overlap(record.start, record.stop))
    return [original for original, edited in nearby_reads if get_bases(original) != get_bases(edited)]


@pytest.mark.parametrize("tag_source", ["truth", "none", "strand"])
def test_each_variant_is_on_one_haplotype(tmp_path, long_genome, tag_source):
    library = LongReadLibrary(depth=24, read_length=8000, haplotype_tags=True)
    simulate_long_reads(long_genome, draw_person(long_genome), library, tmp_path / "truth.bam")
    reads = read_bam(tmp_path / "truth.bam")
    haplotypes = {}
    with pysam.AlignmentFile(tmp_path / "reads.bam", "wb", header=reads[0].header) as bam_file:
        for index, read in enumerate(reads):
            # Tags that contradict the reads' alleles show that the tags take precedence.
            haplotype = 1 + read.is_reverse if tag_source == "strand" else read.get_tag("HP")
            haplotypes[read.query_name] = haplotype
            is_tagged = tag_source == "strand" or (tag_source == "truth" and index % 3)
            read.set_tag("HP", haplotype if is_tagged else None)
            bam_file.write(read)
    pysam.index(str(tmp_path / "reads.bam"))

    options = [
        "--mosaics",
        3,
        "--indels",
        3,
        "--mnvs",
        1,
        "--fractions",
        "0.3",
        "--out",
        tmp_path / "out.bam",
    ]
    run_mosaic("spike", tmp_path / "reads.bam", "--fasta", long_genome.reference.path, *options)
    pairs = list(zip(reads, read_bam(tmp_path / "out.bam"), strict=True))
    assert all(original.reference_end == edited.reference_end for original, edited in pairs)
    records = list(pysam.VariantFile(tmp_path / "out.truth.vcf.gz"))
    assert len(records) == 7
    for record in records:
        carriers = list_carriers(pairs, record)
        assert len({haplotypes[read.query_name] for read in carriers}) == 1
        assert len(carriers) == record.samples[0]["EF"]


def test_realignment_of_long_reads_is_refused(tmp_path, long_genome):
    simulate_long_reads(
        long_genome, draw_person(long_genome), LongReadLibrary(depth=20), tmp_path / "reads.bam"
    )
    options = [
        "--fasta",
        long_genome.reference.path,
        "--mosaics",
        1,
        "--realign",
        "--out",
        tmp_path / "out.bam",
    ]
    with pytest.raises(InputError, match="--realign is for short reads"):
        run_mosaic("spike", tmp_path / "reads.bam", *options)
