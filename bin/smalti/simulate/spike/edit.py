"""Selects the reads that carry each spike-in, and writes the edited BAM with its truth VCF."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.alignments import Alignments, ReadBatch
from smalti.alignment.cropping import crop_long_reads
from smalti.alignment.editing import apply_spike_ins, group_independent_sites, select_carrier_reads
from smalti.alignment.platforms import Platform
from smalti.alignment.read_phasing import build_phased_window
from smalti.alignment.sites import SiteArray, convert_to_sites, count_fragments
from smalti.alignment.variant_arrays import format_alleles
from smalti.alignment.window import ReadWindow
from smalti.calling.profile import SampleProperties
from smalti.core.errors import InputError, Source
from smalti.core.files import write_atomically
from smalti.genome import regions
from smalti.genome.ploidy import get_ploidies
from smalti.io.json_files import round_to_digits
from smalti.io.vcf_writer import SiteRecord, write_vcf
from smalti.simulate.spike.bam_copy import ReadKey, copy_with_edits, get_read_key, open_input
from smalti.simulate.spike.haplotype_tags import apply_haplotype_tags
from smalti.simulate.spike.plan import SpikeInPlan

_DEFAULT_COMPRESSION_LEVEL = 6
"""The default of samtools."""

_TRUTH_HEADER_LINES = (
    '##INFO=<ID=CLASS,Number=1,Type=String,Description="Always mosaic">',
    '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">',
    '##FORMAT=<ID=AF,Number=A,Type=Float,Description="Requested VAF">',
    '##FORMAT=<ID=DP,Number=1,Type=Integer,Description="High-quality fragments">',
    '##FORMAT=<ID=AD,Number=R,Type=Integer,Description="High-quality fragments by allele, as edited">',
    '##FORMAT=<ID=EF,Number=1,Type=Integer,Description="Non-duplicate edited fragments of any quality">',
)

type _SiteIndexesByRead = defaultdict[ReadKey, list[int]]


class SpikeIn(NamedTuple):
    """One variant of the truth set.

    Attributes:
        pos: 0-based.
        vaf: The requested VAF.
        depth: The number of high-quality fragments, of which `ref_count` and `alt_count` have each allele.
        edited_count: The number of edited fragments of any quality, excluding marked duplicates.
    """

    contig: str
    pos: int
    ref: str
    alt: str
    vaf: float
    ploidy: int
    depth: int
    ref_count: int
    alt_count: int
    edited_count: int


def get_truth_path(bam_path: Source) -> Path:
    """Return `NAME.truth.vcf.gz` for `NAME.bam`, and raise an InputError for any other suffix."""
    if Path(bam_path).suffix != ".bam":
        raise InputError(bam_path, "the output is a BAM file, so its name must end in .bam")
    return Path(bam_path).with_suffix(".truth.vcf.gz")


def _create_spike_in_sites(
    alignments: Alignments, sample: SampleProperties, contig: str, targets: NDArray[np.void]
) -> SiteArray:
    sites = convert_to_sites(targets)
    sites["ploidy"] = get_ploidies(contig, alignments.reference.lengths[contig], sample.sex, sites["pos"])
    if len(invalid_sites := sites[sites["spike_in_vaf"] * sites["ploidy"] > 1]):
        raise InputError(
            f"{contig}:{invalid_sites['pos'][0] + 1}",
            f"the VAF at a diploid site must be at most 0.5, found {invalid_sites['spike_in_vaf'][0]:.4g}",
        )
    return sites


def _iterate_windows(
    alignments: Alignments, platform: Platform, contig: str, positions: NDArray[np.int64]
) -> Iterator[tuple[ReadBatch, ReadWindow]]:
    """Yield the reads at `positions`. Long ones are phased, by their HP tags if they have any."""
    intervals = regions.merge_intervals(np.column_stack([positions, positions + 1]))
    for batch in alignments.read_batches(contig, intervals):
        if batch.is_downsampled:
            raise InputError(
                alignments.path,
                f"cannot be edited at {contig}:{batch.start + 1}: the depth exceeds the read buffer",
            )
        window = build_phased_window(batch, alignments.reference, platform)
        if window.is_phased:
            with open_input(alignments) as input_file:
                apply_haplotype_tags(alignments, input_file, batch)
        yield batch, window


def _collect_edits(
    alignments: Alignments,
    sample: SampleProperties,
    contig: str,
    sites: SiteArray,
    site_indexes_by_read: _SiteIndexesByRead,
) -> Iterator[SpikeIn]:
    """Add one contig's carriers to `site_indexes_by_read`, and yield the truth record of each site."""
    positions = sites["pos"].copy()
    edited_counts = np.zeros(len(sites), int)
    for batch, window in _iterate_windows(alignments, sample.platform, contig, positions):
        records = batch.reads.records
        base_offsets = records["base_offset"].copy()
        first_index, end_index = np.searchsorted(positions, [batch.start, batch.end])
        for group in group_independent_sites(positions[first_index:end_index]):
            group_indexes = first_index + group
            group_sites = sites[group_indexes]
            cropped_window = crop_long_reads(window, positions[group_indexes])
            with apply_spike_ins(cropped_window, group_sites, sample.seed) as edited_window:
                count_fragments(edited_window, group_sites)
            sites[group_indexes] = group_sites
            crop_indexes, indexes_in_group = select_carrier_reads(cropped_window, group_sites, sample.seed)
            carriers = cropped_window.reads.records[crop_indexes]
            # A cropped record's bases are a part of its read's.
            read_indexes = np.searchsorted(base_offsets, carriers["base_offset"], side="right") - 1
            site_indexes = group_indexes[indexes_in_group].tolist()
            for read_index, site_index in zip(read_indexes.tolist(), site_indexes, strict=True):
                site_indexes_by_read[get_read_key(records, read_index)].append(site_index)
            named_sites = zip(site_indexes, carriers["name"].tolist(), strict=True)
            fragments = set(compress(named_sites, carriers["is_counted"]))
            np.add.at(edited_counts, [site_index for site_index, _ in fragments], 1)

    refs, alts = (alleles.to_pylist() for alleles in format_alleles(sites))
    for site, ref, alt, edited_count in zip(sites, refs, alts, edited_counts.tolist(), strict=True):
        yield SpikeIn(
            contig=contig,
            pos=int(site["pos"]),
            ref=ref,
            alt=alt,
            vaf=round_to_digits(site["spike_in_vaf"], digit_count=4),
            ploidy=int(site["ploidy"]),
            depth=int(site["depth"]),
            ref_count=int(site["ref_count"]),
            alt_count=int(site["alt_count"]),
            edited_count=edited_count,
        )


def _format_truth_record(spike_in: SpikeIn) -> SiteRecord:
    format_values = {
        "GT": "0/1" if spike_in.ploidy == 2 else "1",
        "AF": f"{spike_in.vaf:g}",
        "DP": str(spike_in.depth),
        "AD": f"{spike_in.ref_count},{spike_in.alt_count}",
        "EF": str(spike_in.edited_count),
    }
    columns = ["CLASS=mosaic", ":".join(format_values), ":".join(format_values.values())]
    return spike_in.contig, spike_in.pos, spike_in.ref, spike_in.alt, "\t".join(columns)


def write_spike_in_bam(
    alignments: Alignments,
    sample: SampleProperties,
    plan: SpikeInPlan,
    output_path: Source,
    threads: int = 1,
    compression_level: int = _DEFAULT_COMPRESSION_LEVEL,
    realign: bool = False,
) -> list[SpikeIn]:
    """Write `NAME.bam`, its index and `NAME.truth.vcf.gz` atomically, and return the truth set.

    Args:
        alignments: The reads to copy.
        sample: Provides the name, the sex, the platform and the random seed.
        plan: The variants to edit in.
        output_path: `NAME.bam`.
        threads: The number of compression threads.
        compression_level: The BAM's compression level, from 0 to 9.
        realign: Whether bwa mem aligns the reads that receive an indel or an MNV.
    """
    if realign and sample.platform.has_long_reads:
        raise InputError(
            alignments.path, f"has {sample.platform.label} reads, and --realign is for short reads"
        )
    truth_name = get_truth_path(output_path).name
    edits_by_contig = {}
    spike_ins: list[SpikeIn] = []
    for contig, targets in plan.items():
        sites = _create_spike_in_sites(alignments, sample, contig, targets)
        site_indexes_by_read: _SiteIndexesByRead = defaultdict(list)
        spike_ins += _collect_edits(alignments, sample, contig, sites, site_indexes_by_read)
        edits_by_contig[contig] = {
            key: targets[sorted(indexes)] for key, indexes in site_indexes_by_read.items()
        }
    with write_atomically(output_path) as temporary_path:
        copy_with_edits(
            alignments, sample.platform, edits_by_contig, temporary_path, realign, threads, compression_level
        )
        truth_path = temporary_path.with_name(truth_name)
        records = map(_format_truth_record, spike_ins)
        write_vcf(truth_path, alignments.reference.lengths, _TRUTH_HEADER_LINES, records, sample.name)
    return spike_ins
