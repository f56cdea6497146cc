"""The RGB encoder against DeepMosaic's own images and a plain reference."""

import numpy as np
import pysam

from smalti.alignment.alignments import Alignments
from smalti.alignment.sites import create_sites
from smalti.alignment.window import build_window
from smalti.features.encoders import RGB_ENCODER
from smalti.genome.bases import BASE_SYMBOLS
from smalti.genome.reference import Reference
from tests.support import write_fasta

HEIGHT = 500
WIDTH = 300
CENTRE_COLUMN = WIDTH // 2
BASE_CHANNEL = 0


def encode_site(alignments, contig, position, ref, alt):
    sites = create_sites(np.array([position]), np.array([BASE_SYMBOLS.index(alt)]))
    sites["ref"] = BASE_SYMBOLS.index(ref)
    batch = next(alignments.read_batches(contig, np.array([[position, position + 1]])))
    return RGB_ENCODER.encode(build_window(batch, alignments.reference), sites, 0).view(RGB_ENCODER.dtype)[
        0, 0
    ]


def render_reference_image(bam_path, contig, position, ref, alt):
    rows_by_base = {base: [] for base in "ACGTN-"}
    for read in pysam.AlignmentFile(bam_path).fetch(contig, position, position + 1):
        row = np.zeros((WIDTH, 3), np.uint8)
        site_base = "-"
        for offset, base_position in read.get_aligned_pairs(matches_only=True) if read.query_sequence else ():
            base = read.query_sequence[offset]
            column = base_position - position + CENTRE_COLUMN
            if column == CENTRE_COLUMN:
                site_base = base
            if 0 <= column < WIDTH:
                strand_value = 100 if read.is_reverse else 200
                row[column] = 50 * (1 + "ACGTN".index(base)), read.query_qualities[offset], strand_value
        rows_by_base[site_base].append(row)
    other_bases = sorted(set("ACGT") - {ref, alt}, key=lambda base: (-len(rows_by_base[base]), base))
    rows = [row for base in (ref, alt, *other_bases, "N", "-") for row in rows_by_base[base]]
    return np.concatenate([rows, np.zeros((HEIGHT - len(rows), WIDTH, 3), np.uint8)])


def write_reads(directory, reads):
    """Write reads, each a start, CIGAR, sequence and flag, on a poly-A contig, and open them."""
    bam_path = directory / "reads.bam"
    with pysam.AlignmentFile(bam_path, "wb", header={"SQ": [{"SN": "1", "LN": 400}]}) as bam_file:
        for index, (start, cigar, bases, flag) in enumerate(reads):
            qualities = "*" if bases == "*" else "I" * len(bases)
            line = f"r{index}\t{flag}\t1\t{start + 1}\t60\t{cigar}\t*\t0\t0\t{bases}\t{qualities}"
            bam_file.write(pysam.AlignedSegment.fromstring(line, bam_file.header))
    pysam.index(str(bam_path))
    return Alignments(bam_path, Reference(write_fasta(directory / "ref.fa", {"1": "A" * 400})))


def test_demo_images_are_reproduced_exactly(demo_directory):
    image_paths = sorted((demo_directory / "matrices").glob("*.npy"))
    assert len(image_paths) == 4
    reference = Reference(demo_directory / "ref.fa.gz")
    for image_path in image_paths:
        sample, variant = image_path.stem.split("-")
        contig, position, ref, alt = variant.split("_")
        reads_path = demo_directory / "bams" / f"{sample}.bam"
        alignments = Alignments(reads_path, reference, sample=sample, pool_read_groups=True)
        tensor = encode_site(alignments, contig, int(position) - 1, ref, alt)
        assert tensor["image"].tobytes() == np.load(image_path).tobytes()


def test_images_match_reference_rendering(donor):
    alignments = Alignments(donor.reads, donor.reference)
    # The deletions give reads with no base at the site.
    deletions = [variant for variant in donor.truth if len(variant["ref"]) > 1]
    for variant in [*donor.truth[:12], *deletions[:3]]:
        contig = variant["contig"]
        position = variant["pos"] + (len(variant["ref"]) > 1)
        ref = BASE_SYMBOLS[donor.reference.fetch(contig, position, position + 1)[0]]
        alt = next(base for base in (variant["alt"][-1], "A", "C") if base != ref)
        expected_image = render_reference_image(donor.reads, contig, position, ref, alt)
        assert np.array_equal(encode_site(alignments, contig, position, ref, alt)["image"], expected_image)


def test_unusual_records_each_get_a_row(tmp_path):
    reads = [
        (0, "4M", "*", pysam.FSECONDARY),
        (0, "2M1D2M", "AAAA", 0),
        (0, "4M", "AANA", 0),
        (0, "4M", "AACA", pysam.FDUP),
        (1, "2S1M2I2M", "GGAGGTA", pysam.FREVERSE),
        *[(1, "3M", "AGA", 0)] * 2,
        (2, "3M", "AAA", 0),
    ]
    tensor = encode_site(write_reads(tmp_path, reads), "1", 2, "A", "T")
    assert np.array_equal(tensor["image"], render_reference_image(tmp_path / "reads.bam", "1", 2, "A", "T"))
    assert tensor["image"][:8, CENTRE_COLUMN, BASE_CHANNEL].tolist() == [50, 200, 150, 150, 100, 250, 0, 0]
    assert tensor["records"].tolist() == (8, 1, 1)


def test_deep_pileup_is_downsampled_in_the_image_but_fully_counted(tmp_path):
    reads = [(10, "3M", "ATA", 0)] * 400 + [(10, "3M", "AAA", 0)] * 1600
    tensor = encode_site(write_reads(tmp_path, reads), "1", 11, "A", "T")
    site_bases = tensor["image"][:, CENTRE_COLUMN, BASE_CHANNEL]
    assert tensor["records"].tolist() == (2000, 1600, 400)
    assert site_bases.all()
    assert 70 < np.sum(site_bases == 200) < 130
