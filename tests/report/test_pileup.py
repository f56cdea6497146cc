"""Pileup plots, and the commands that write them."""

from collections import Counter
from xml.etree import ElementTree

import pyarrow.parquet as pq
import pysam
import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.image import imread

from smalti.alignment.alignments import MARGIN, Alignments
from smalti.alignment.platforms import ONT
from smalti.core.errors import InputError
from smalti.genome.bases import BASE_SYMBOLS
from smalti.io.site_notation import RequestedSite, parse_site
from smalti.report.pileup.drawing import render_svg
from smalti.report.pileup.fragments import DEFAULT_FLANK_LENGTH, collect_pileup
from smalti.report.pileup.layout import BASE_COLORS, LOW_QUALITY_BASE_COLORS, draw_pileup
from smalti.report.pileup.top_calls import read_top_calls
from smalti.simulate.genome import make_genome
from smalti.simulate.long_reads import simulate_long_reads
from smalti.simulate.people import draw_person, plant_mosaics
from smalti.simulate.settings import LongReadLibrary
from tests.alignment.bams import BamBuilder, build_random_bam, convert_to_cram
from tests.calling.calls import get_allele_depths, run_mosaic
from tests.report.support import write_calls


def extract_texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).findall(".//{*}text")]


def collect_pileup_at(bam, position, **options):
    return collect_pileup(bam.open(), RequestedSite(bam.contig, position), **options)


def get_plot_texts(bam, position):
    return extract_texts(render_svg(draw_pileup(collect_pileup_at(bam, position))))


def test_plot_counts_match_vcf_record(called_sample):
    calls, _ = called_sample
    rows = pq.read_table(calls.get_sidecar_path(".pileups.parquet")).to_pylist()
    assert len(rows) == 30
    for row in rows:
        ref_count, alt_count = get_allele_depths(
            calls.by_site[row["chrom"], row["pos"], row["ref"], row["alt"]]
        )
        texts = extract_texts(row["svg"])
        assert f"chr1:{row['pos']:,} {row['ref']}>{row['alt']}" in texts
        vaf_text = next(text for text in texts if "%)" in text)
        assert vaf_text.startswith(f"{alt_count} of {ref_count + alt_count} fragments")


def describe_pysam_alignment(read, sequence, site_position):
    """Return a read's aligned offsets from the site, its plotted mismatches and its strand."""
    bases = [base if base in "ACGT" else "N" for base in read.query_sequence]
    aligned_pairs = read.get_aligned_pairs(matches_only=True)
    mismatches = tuple(
        (position - site_position, BASE_SYMBOLS.index(bases[index]), read.query_qualities[index])
        for index, position in aligned_pairs
        if abs(position - site_position) <= DEFAULT_FLANK_LENGTH and bases[index] != sequence[position]
    )
    return tuple(position - site_position for _, position in aligned_pairs), mismatches, read.is_reverse


@pytest.mark.parametrize("seed", range(3))
def test_plotted_reads_match_pysam_alignments(tmp_path, seed):
    bam = build_random_bam(tmp_path, seed)
    alignments = bam.open()
    checked_read_count = 0
    for position in (0, 300, 600, len(bam.sequence) - 1):
        expected_alignments = {describe_pysam_alignment(read, bam.sequence, position) for read in bam.reads}
        pileup = collect_pileup(alignments, RequestedSite(bam.contig, position), max_rows=500)
        fragments = [fragment for group in pileup.groups for fragment in group.plotted_fragments]
        for read in (read for fragment in fragments for read in fragment.reads):
            offsets = tuple(offset for block in read.aligned_blocks for offset in range(*block))
            assert (offsets, tuple(read.mismatches), read.is_reverse) in expected_alignments
            checked_read_count += 1
        drawing = draw_pileup(pileup)
        for box in (box for _, boxes in drawing.get_layers() for box in boxes):
            assert 0 <= box.x < box.x + box.width <= drawing.width
            assert 0 <= box.y < box.y + box.height <= drawing.height
    assert checked_read_count > 20


def test_fragments_are_grouped_by_allele_or_exclusion_reason(tmp_path):
    bam = BamBuilder(tmp_path)
    alt_substitution = {1000: bam.get_alt(1000)}
    bam.cover_position(1000, 30)
    bam.cover_position(1000, 4, alt_substitution, is_reverse=False)
    bam.add_pair(950, 980, alt_substitution)
    bam.cover_position(1000, 1, {1000: bam.get_alt(1000, 2)})
    bam.cover_position(1000, 2, alt_substitution, quality=10)
    bam.cover_position(1000, 3, alt_substitution, mapping_quality=5)
    bam.add_pair(950, 980, alt_substitution, {})
    bam.add_read(960, cigar="38M5D62M")
    bam.cover_position(1000, 9, alt_substitution, is_duplicate=True)
    texts = get_plot_texts(bam, 1000)
    assert f"Allele {bam.get_alt(1000)}: 5 fragments" in texts
    assert f"Reference {bam.sequence[1000]}: 30 fragments, a random 20 shown" in texts
    assert "Other alleles: 1 fragment" in texts
    assert "2 with BQ < 20; 3 with MQ < 20; 1 with mates that disagree; 1 with the site deleted" in texts


@pytest.mark.parametrize("flank_length", [10, 70, 500])
def test_mismatch_is_aligned_with_reference_base_and_colored_by_quality(tmp_path, flank_length):
    bam = BamBuilder(tmp_path)
    bam.add_read(950, {1007: bam.get_alt(1007)})
    bam.add_read(950, {990: bam.get_alt(990)}, quality=10)
    drawing = draw_pileup(collect_pileup_at(bam, 1000, flank_length=flank_length))
    (sequence_font,) = (font for font in drawing.labels if font.pitch)
    (sequence_label,) = drawing.labels[sequence_font]
    assert sequence_label.text == bam.sequence[1000 - flank_length : 1001 + flank_length]
    for palette, position in ((BASE_COLORS, 1007), (LOW_QUALITY_BASE_COLORS, 990)):
        box = drawing.boxes[palette[BASE_SYMBOLS.index(bam.get_alt(position))]][0]
        column = position - 1000 + flank_length
        assert box.x + box.width // 2 == sequence_label.x + sequence_font.pitch * column


def test_linked_counts_include_fragments_that_are_not_plotted(tmp_path):
    bam = BamBuilder(tmp_path)
    germline_haplotype = {1250: bam.get_alt(1250)}
    mosaic_haplotype = germline_haplotype | {1000: bam.get_alt(1000)}
    for substitutions, fragment_count in (({}, 40), (germline_haplotype, 28), (mosaic_haplotype, 12)):
        for shift in range(fragment_count):
            bam.add_pair(940 + shift, 1180 + shift, substitutions)
    pileup = collect_pileup_at(bam, 1000, max_rows=3)
    assert [site.offset for site in pileup.linked_sites] == [250]
    assert pileup.groups.alt.linked_counts == [(0, 12)]
    assert pileup.groups.ref.linked_counts == [(40, 28)]


def test_uncovered_site_is_labelled(tmp_path):
    bam = BamBuilder(tmp_path)
    bam.cover_position(100, 5)
    for position in (250, 2500):
        assert "No read covers the site" in get_plot_texts(bam, position)


def test_site_notations_are_parsed_or_rejected(tmp_path):
    bam = BamBuilder(tmp_path)
    reference = bam.open().reference
    ref = bam.sequence[1233]
    alt = bam.get_alt(1233)
    for text in ("chr1:1234", "1:1,234", " CHR1 1234 "):
        assert parse_site(text, reference) == RequestedSite("chr1", 1233)
    for text in (
        f"chr1:1234:{alt}",
        f"chr1:1234 {ref}>{alt}",
        f"1-1234-{ref}-{alt}",
        f"chr1:1234{ref}>{alt}".lower(),
    ):
        assert parse_site(text, reference) == RequestedSite("chr1", 1233, BASE_SYMBOLS.index(alt))
    for text, expected_message in {
        "chr1": "not one position",
        "chr1:1200-1300": "not one position",
        f"chr1:1234:{ref}T": "REF is required",
        "chr2:5": "has no contig chr2",
        "chr1:0": "has 3,000 bases",
        "chr1:3001": "has 3,000 bases",
        f"chr1:1234:{alt}:{ref}": f"has {ref} at chr1:1,234, not {alt}",
        f"chr1:1234:{ref}": "must be another",
    }.items():
        with pytest.raises(InputError, match=expected_message):
            parse_site(text, reference)


@given(
    st.lists(st.tuples(st.sampled_from(["PASS", "LowQual"]), st.integers(0, 5)), max_size=30),
    st.integers(1, 10),
)
def test_top_calls_are_all_passing_calls_then_best_filtered(tmp_path_factory, filters_and_quals, min_count):
    tsv_path = tmp_path_factory.mktemp("top") / "calls.tsv"
    calls = [{"filter": filter_name, "qual": qual, "gene": "=A"} for filter_name, qual in filters_and_quals]
    ranked_rows = sorted(
        write_calls(tsv_path, calls), key=lambda row: (row["filter"] != "PASS", -row["qual"])
    )
    expected_count = max(min_count, sum(call["filter"] == "PASS" for call in calls))
    top_calls = read_top_calls(tsv_path, min_count)
    assert top_calls["pos"].to_pylist() == [row["pos"] for row in ranked_rows[:expected_count]]
    assert set(top_calls["gene"].to_pylist()) <= {"=A"}


def test_draw_command_writes_each_format_from_bam_or_cram(called_sample, tmp_path):
    _, bam = called_sample
    sample_name = "<a> & $b$"
    cram_path = convert_to_cram(bam.path, bam.fasta, tmp_path / "reads.cram")
    reads_by_output = {"bam.svg": bam.path, "cram.svg": cram_path, "a.PNG": bam.path, "a.pdf": bam.path}
    for output_name, reads_path in reads_by_output.items():
        run_mosaic(
            "draw", reads_path, fasta=bam.fasta, site="1:3001", sample=sample_name, out=tmp_path / output_name
        )
    svg = (tmp_path / "bam.svg").read_text()
    assert svg == (tmp_path / "cram.svg").read_text()
    assert f"{sample_name} · chr1:3,001 {bam.sequence[3000]}>{bam.get_alt(3000)}" in extract_texts(svg)
    assert imread(tmp_path / "a.PNG").shape[1] == 2 * int(ElementTree.fromstring(svg).get("width"))
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


def test_outputs_cannot_overwrite_inputs(called_sample):
    calls, bam = called_sample
    with pytest.raises(typer.BadParameter, match="must end in"):
        run_mosaic("draw", bam.path, fasta=bam.fasta, site="1:5", out=bam.path)
    with pytest.raises(InputError, match="must end in"):
        run_mosaic("pileups", bam.path, fasta=bam.fasta, calls=calls.vcf, out=calls.get_sidecar_path(".tsv"))
    with pytest.raises(InputError, match="must end in"):
        run_mosaic("report", calls.vcf, out=calls.vcf)


def test_long_reads_are_phased_and_only_their_plotted_part_is_listed(tmp_path):
    genome = make_genome(tmp_path / "ref.fa", {"chr1": 30_000}, seed=1, repeats=0)
    individual = plant_mosaics(genome, draw_person(genome), [0.25])
    simulate_long_reads(genome, individual, LongReadLibrary("ont", 40, 15_000), tmp_path / "reads.bam")
    position = int(individual.mosaics["chr1"]["pos"][0])
    alignments = Alignments(tmp_path / "reads.bam", genome.reference)
    pileup = collect_pileup(alignments, RequestedSite("chr1", position), max_rows=100, platform=ONT)
    assert min(pileup.groups.alt.haplotype_counts) == 0 < min(pileup.groups.ref.haplotype_counts)
    assert max(abs(site.offset) for site in pileup.linked_sites) > MARGIN

    reads = [fragment.reads[0] for group in pileup.groups for fragment in group.plotted_fragments]
    assert all(len(read.aligned_blocks) < 25 for read in reads)
    plotted_offsets = range(-DEFAULT_FLANK_LENGTH, DEFAULT_FLANK_LENGTH + 1)
    aligned_counts = [
        sum(start <= offset < end for read in reads for start, end in read.aligned_blocks)
        for offset in plotted_offsets
    ]
    spanning_reads = pysam.AlignmentFile(tmp_path / "reads.bam").fetch("chr1", position, position + 1)
    expected_counts = Counter(
        aligned_position for read in spanning_reads for aligned_position in read.get_reference_positions()
    )
    assert aligned_counts == [expected_counts[position + offset] for offset in plotted_offsets]

    run_mosaic(
        "draw",
        alignments.path,
        fasta=genome.reference.path,
        site=f"chr1:{position + 1}",
        out=tmp_path / "a.svg",
    )
    texts = extract_texts((tmp_path / "a.svg").read_text())
    assert "HP" in texts
    assert not any("F1R2" in text for text in texts)
