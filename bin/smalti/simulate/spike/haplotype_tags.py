"""The haplotypes of long reads according to their HP and PS tags, which take precedence in `spike`."""

from collections import Counter, defaultdict

import pysam

from smalti.alignment.alignments import Alignments, ReadBatch
from smalti.alignment.pileup import UNPHASED
from smalti.simulate.spike.bam_copy import ReadKey, get_read_key, iterate_keyed_reads, list_reference_contigs

_HAPLOTYPE_INDEXES = {"1": 0, "2": 1}


def _read_tags(
    alignments: Alignments, input_file: pysam.AlignmentFile, batch: ReadBatch
) -> dict[ReadKey, int]:
    """Return `2 * block + (0 or 1)` for each tagged read, with the phase sets numbered from 0."""
    block_numbers: dict[object, int] = {}
    haplotypes = {}
    contig_id = list_reference_contigs(alignments, input_file).index(batch.contig)
    reads = input_file.fetch(tid=contig_id, start=batch.start, stop=batch.end)
    for key, read in iterate_keyed_reads(reads, alignments.sample.read_group_ids):
        if read.has_tag("HP") and (index := _HAPLOTYPE_INDEXES.get(str(read.get_tag("HP")))) is not None:
            phase_set = read.get_tag("PS") if read.has_tag("PS") else None
            haplotypes[key] = 2 * block_numbers.setdefault(phase_set, len(block_numbers)) + index
    return haplotypes


def apply_haplotype_tags(alignments: Alignments, input_file: pysam.AlignmentFile, batch: ReadBatch) -> None:
    """Overwrite `haplotype` in the phased records of `batch`, if any of them has an HP tag.

    A read without a tag takes the most common tag of the reads that were phased with it.
    """
    haplotypes_by_key = _read_tags(alignments, input_file, batch)
    if not haplotypes_by_key:
        return
    records = batch.reads.records
    tagged_haplotypes = [haplotypes_by_key.get(get_read_key(records, index)) for index in range(len(records))]
    pairs = list(zip(records["haplotype"].tolist(), tagged_haplotypes, strict=True))
    votes: defaultdict[int, Counter[int]] = defaultdict(Counter)
    for phased_haplotype, tagged_haplotype in pairs:
        if phased_haplotype != UNPHASED and tagged_haplotype is not None:
            votes[phased_haplotype][tagged_haplotype] += 1
    # A block with no tag stays a block of its own, numbered after the phase sets.
    first_untagged_haplotype = 2 * (max(haplotypes_by_key.values()) // 2 + 1)
    for index, (phased_haplotype, tagged_haplotype) in enumerate(pairs):
        if tagged_haplotype is not None:
            records["haplotype"][index] = tagged_haplotype
        elif phased_haplotype in votes:
            records["haplotype"][index], _ = votes[phased_haplotype].most_common(1)[0]
        elif phased_haplotype != UNPHASED:
            records["haplotype"][index] += first_untagged_haplotype
