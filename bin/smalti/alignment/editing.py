"""The read editor, which spikes mosaic variants into real reads in memory.

A variant is applied to one haplotype, to both mates, and to all duplicates of a molecule.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.alignments import MARGIN
from smalti.alignment.hashing import hash_to_uniform
from smalti.alignment.phasing import phase_fragments
from smalti.alignment.pileup import (
    UNPHASED,
    FragmentArray,
    allocate_pileup,
    estimate_duplicate_fraction,
    fill_fragment,
)
from smalti.alignment.read_rewriting import MAX_ADDED_OPERATIONS, is_changed_by, rewrite_read
from smalti.alignment.records import (
    DUPLICATE,
    EXCLUDED_FLAGS,
    REVERSE,
    ReadArray,
    ReadBuffer,
    Record,
    compute_duplicate_key,
    find_base_index,
    find_first_overlap,
)
from smalti.alignment.sites import SiteArray
from smalti.alignment.support import trim_misaligned_ends
from smalti.alignment.variant_arrays import (
    VARIANT_DTYPE,
    VariantArray,
    convert_variants,
    get_length_changes,
    is_snv,
)
from smalti.alignment.window import ReadWindow, add_read_coverage
from smalti.core.jit import njit, njit_no_refcount
from smalti.genome.variants import MAX_ALLELE_BASES

_MIN_AMPLICON_DUPLICATE_FRACTION = 0.5
"""Above this a pileup is treated as an amplicon, where equal ends do not imply one molecule."""

# Each position has its own seeds for independent random choices, packed below the user's seed.
_POSITION_SEED_BITS = 36
_SEEDS_PER_POSITION = 4
_MUTATED_HAPLOTYPE_SEED = 0
_UNPHASED_HAPLOTYPE_SEED = 1
_CARRIER_SEED = 2

_EMPTY_SLOT = -1

_COPIED_RADIUS = MARGIN + MAX_ALLELE_BASES
"""In bases. The reads within it suffice to count and encode any variant that overlaps a spike-in."""


@njit_no_refcount
def _find_overlapping_reads(records: ReadArray, site: Record) -> range:
    first_index = find_first_overlap(records, site.pos)
    end_index = first_index
    while end_index < len(records) and records[end_index].start < site.pos + site.ref_length:
        end_index += 1
    return range(first_index, end_index)


@njit_no_refcount
def _is_carrier(site: Record, site_seed: int, molecule_key: np.uint64, haplotype: int) -> bool:
    if site.ploidy == 2:
        if haplotype == UNPHASED:
            is_second_haplotype = hash_to_uniform(molecule_key, site_seed + _UNPHASED_HAPLOTYPE_SEED) < 0.5
        else:
            is_second_haplotype = haplotype % 2 == 1
        if is_second_haplotype != (hash_to_uniform(0, site_seed + _MUTATED_HAPLOTYPE_SEED) < 0.5):
            return False
    return hash_to_uniform(molecule_key, site_seed + _CARRIER_SEED) < site.spike_in_vaf * (
        1 + (site.ploidy == 2)
    )


@njit_no_refcount
def _find_slot(
    records: ReadArray, pileup: FragmentArray, hash_table: NDArray[np.int32], key: np.uint64
) -> int:
    """Return the slot that holds the index of a fragment with the duplicate `key`, or else an empty one."""
    slot_mask = len(hash_table) - 1
    slot = int(key >> np.uint64(32)) & slot_mask
    while (
        hash_table[slot] != _EMPTY_SLOT
        and compute_duplicate_key(records[pileup[hash_table[slot]].read_index]) != key
    ):
        slot = (slot + 1) & slot_mask
    return slot


@njit
def _mark_carriers(
    window: ReadWindow, site: Record, seed: int, pileup_buffer: FragmentArray, is_carrier: NDArray[np.bool_]
) -> None:
    """Set `is_carrier` for every read that overlaps a site."""
    records = window.reads.records
    read_indexes = _find_overlapping_reads(records, site)
    fragment_count = 0
    for read_index in read_indexes:
        is_carrier[read_index] = False
        position = max(site.pos, records[read_index].start)
        fragment_count += fill_fragment(window.reads, read_index, position, pileup_buffer[fragment_count])
    pileup = pileup_buffer[:fragment_count]
    if site.ploidy == 2:
        phase_fragments(window, site.pos, pileup)
    is_amplicon = estimate_duplicate_fraction(window.reads, pileup) > _MIN_AMPLICON_DUPLICATE_FRACTION
    site_seed = (seed << _POSITION_SEED_BITS) + _SEEDS_PER_POSITION * site.pos

    table_size = 2
    while table_size <= 2 * fragment_count:
        table_size *= 2
    hash_table = np.full(table_size, _EMPTY_SLOT, np.int32)
    for fragment_index in range(fragment_count):
        fragment = pileup[fragment_index]
        read = records[fragment.read_index]
        duplicate_key = compute_duplicate_key(read)
        hash_table[_find_slot(records, pileup, hash_table, duplicate_key)] = fragment_index
        molecule_key = read.name if is_amplicon else duplicate_key
        is_carrier[fragment.read_index] = _is_carrier(site, site_seed, molecule_key, fragment.haplotype)
        if read.mate >= 0:
            is_carrier[read.mate] = is_carrier[fragment.read_index]

    # A marked duplicate is not in the pileup. It takes the haplotype of the fragment that it duplicates.
    for read_index in read_indexes:
        read = records[read_index]
        if not read.is_counted and read.flag & EXCLUDED_FLAGS == DUPLICATE and read.length > 0:
            duplicate_key = compute_duplicate_key(read)
            fragment_index = hash_table[_find_slot(records, pileup, hash_table, duplicate_key)]
            haplotype = UNPHASED if fragment_index == _EMPTY_SLOT else pileup[fragment_index].haplotype
            molecule_key = read.name if is_amplicon else duplicate_key
            is_carrier[read_index] = _is_carrier(site, site_seed, molecule_key, haplotype)


@njit
def _list_carriers(
    window: ReadWindow, sites: SiteArray, seed: int, pileup_buffer: FragmentArray
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    records = window.reads.records
    is_carrier = np.empty(len(records), np.bool_)
    read_indexes = []
    site_indexes = []
    for site_index in range(len(sites)):
        site = sites[site_index]
        _mark_carriers(window, site, seed, pileup_buffer, is_carrier)
        for read_index in _find_overlapping_reads(records, site):
            if is_carrier[read_index] and is_changed_by(window, records[read_index], site):
                read_indexes.append(read_index)
                site_indexes.append(site_index)
    return np.array(read_indexes), np.array(site_indexes)


def select_carrier_reads(
    window: ReadWindow, sites: SiteArray, seed: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Choose the reads that carry each spike-in.

    Args:
        window: The unedited reads.
        sites: Reads the variant, the ploidy and the spike-in VAF.
        seed: With a site's position and its reads, determines the choice.

    Returns:
        The index of the record and that of the site, for each pair of a read and a variant in it.
    """
    return _list_carriers(window, sites, seed, allocate_pileup(window.reads))


@njit_no_refcount
def _follow_alignment(records: ReadArray, read: Record, previous_start: int, previous_end: int) -> None:
    """Update a rewritten read's trusted range, and both mates' TLEN, which runs between their 5' ends."""
    read.trusted_start = (
        max(read.trusted_start, read.start) if read.trusted_start > previous_start else read.start
    )
    read.trusted_end = min(read.trusted_end, read.end) if read.trusted_end < previous_end else read.end
    shift = read.end - previous_end if read.flag & REVERSE else read.start - previous_start
    if read.template_length:
        read.template_length -= shift
    if read.mate >= 0:
        records[read.mate].mate_start = read.start
        records[read.mate].template_length = -read.template_length


@njit
def _rewrite_reads(
    window: ReadWindow,
    variants: VariantArray,
    read_indexes: NDArray[np.int64],
    site_indexes: NDArray[np.int64],
    cigar_offset: int,
) -> None:
    """Edit the carriers and the coverage. New CIGARs are written from `cigar_offset` on."""
    records = window.reads.records
    for index in range(len(read_indexes)):
        read = records[read_indexes[index]]
        previous_start = read.start
        previous_end = read.end
        add_read_coverage(window, read, -1)
        rewrite_read(window, read, variants[site_indexes[index]], cigar_offset)
        add_read_coverage(window, read, 1)
        if read.cigar_offset == cigar_offset:
            cigar_offset += read.operation_count
            _follow_alignment(records, read, previous_start, previous_end)


@njit_no_refcount
def _back_up_reads(reads: ReadBuffer, read_indexes: NDArray[np.int64], backup: NDArray[np.uint8]) -> None:
    """Copy the bases and the qualities of some reads to the two rows of `backup`."""
    backup_index = 0
    for read_index in read_indexes:
        read = reads.records[read_index]
        for base_index in range(read.base_offset, read.base_offset + read.length):
            backup[0, backup_index] = reads.bases[base_index]
            backup[1, backup_index] = reads.qualities[base_index]
            backup_index += 1


@njit_no_refcount
def _restore_reads(
    window: ReadWindow, edited_window: ReadWindow, read_indexes: NDArray[np.int64], backup: NDArray[np.uint8]
) -> None:
    """Undo the edits in the arrays that the two windows share."""
    reads = window.reads
    backup_index = 0
    for read_index in read_indexes:
        read = reads.records[read_index]
        add_read_coverage(edited_window, edited_window.reads.records[read_index], -1)
        for base_index in range(read.base_offset, read.base_offset + read.length):
            reads.bases[base_index] = backup[0, backup_index]
            reads.qualities[base_index] = backup[1, backup_index]
            backup_index += 1
        add_read_coverage(window, read, 1)


@njit_no_refcount
def _find_nearby_records(records: ReadArray, positions: NDArray[np.int64], indexes: NDArray[np.intp]) -> int:
    """Write the indexes of the records near any of the sorted `positions`, and return their count."""
    count = 0
    index = 0
    for position in positions:
        index = max(index, find_first_overlap(records, position - _COPIED_RADIUS))
        while index < len(records) and records[index].start <= position + _COPIED_RADIUS:
            indexes[count] = index
            count += 1
            index += 1
    return count


@njit_no_refcount
def _gather_records(
    records: ReadArray, indexes: NDArray[np.intp], new_indexes: NDArray[np.intp], gathered_records: ReadArray
) -> None:
    for index in range(len(indexes)):
        new_indexes[indexes[index]] = index
    max_end = 0
    for index in range(len(indexes)):
        gathered_records[index] = records[indexes[index]]
        read = gathered_records[index]
        max_end = max(max_end, read.end)
        read.max_end = max_end
        if read.mate >= 0:
            read.mate = new_indexes[read.mate]


def _select_records(window: ReadWindow, indexes: NDArray[np.intp]) -> ReadWindow:
    """Return the window with a copy of its records at `indexes`. Any other mate is unlinked."""
    records = window.reads.records
    selected_records = np.empty(len(indexes), records.dtype)
    _gather_records(records, indexes, np.full(len(records), -1), selected_records)
    return window._replace(reads=window.reads._replace(records=selected_records))


def _copy_alignments(window: ReadWindow, read_indexes: NDArray[np.int64]) -> tuple[ReadWindow, int]:
    """Return the window with its own records and CIGARs, and the offset of space for the edits' CIGARs."""
    records = window.reads.records
    used_length = int((records["cigar_offset"] + records["operation_count"]).max())
    edit_counts = np.bincount(read_indexes)[read_indexes]
    added_length = (records["operation_count"][read_indexes] + MAX_ADDED_OPERATIONS * edit_counts).sum()
    cigars = np.concatenate([window.reads.cigars[:used_length], np.empty(added_length, np.uint32)])
    # NumPy copies bytes several times faster than structured elements.
    copied_records = records.view(np.uint8).copy().view(records.dtype)
    return window._replace(reads=window.reads._replace(records=copied_records, cigars=cigars)), used_length


@contextmanager
def _apply_longer_variants(
    window: ReadWindow, sites: SiteArray, read_indexes: NDArray[np.int64], site_indexes: NDArray[np.int64]
) -> Iterator[ReadWindow]:
    """Edit indels and MNVs into reads, and yield a window of the records near any of `sites`."""
    records = window.reads.records
    nearby_indexes = np.empty(len(records), np.intp)
    nearby_indexes = nearby_indexes[: _find_nearby_records(records, np.sort(sites["pos"]), nearby_indexes)]
    window = _select_records(window, nearby_indexes)
    read_indexes = np.searchsorted(nearby_indexes, read_indexes)
    edited_indexes = np.flatnonzero(np.bincount(read_indexes))
    backup = np.empty((2, window.reads.records["length"][edited_indexes].sum()), np.uint8)
    _back_up_reads(window.reads, edited_indexes, backup)
    edited_window, cigar_offset = _copy_alignments(window, read_indexes)
    variants = convert_variants(sites, VARIANT_DTYPE)  # so that `rewrite_read` is compiled for one dtype
    _rewrite_reads(edited_window, variants, read_indexes, site_indexes, cigar_offset)
    try:
        order = np.argsort(edited_window.reads.records["start"], kind="stable")
        sorted_window = _select_records(edited_window, order)
        trim_misaligned_ends(sorted_window, variants[get_length_changes(variants) != 0])
        yield sorted_window
    finally:
        _restore_reads(window, edited_window, edited_indexes, backup)


@njit_no_refcount
def _set_bases(
    window: ReadWindow,
    read_indexes: NDArray[np.int64],
    positions: NDArray[np.int64],
    bases: NDArray[np.uint8],
) -> None:
    """Set one base of each read, and update the coverage of that position alone."""
    for index in range(len(read_indexes)):
        read = window.reads.records[read_indexes[index]]
        position = positions[index]
        # No base is counted at a window's last position.
        span = slice(position - window.start, position - window.start + 2)
        column = ReadWindow(
            position, window.reference[span], window.coverage[span], window.columns, window.reads, False
        )
        add_read_coverage(column, read, -1)
        window.reads.bases[find_base_index(window.reads, read, position)] = bases[index]
        add_read_coverage(column, read, 1)


@contextmanager
def apply_spike_ins(window: ReadWindow, sites: SiteArray, seed: int) -> Iterator[ReadWindow]:
    """Yield a window whose reads and coverage have each site's ALT allele.

    The yielded window may lack the reads that are far from every site. It shares its bases and its coverage
    with `window`, which is invalid until they are restored on exit. The arguments are those of
    `select_carrier_reads`.
    """
    read_indexes, site_indexes = select_carrier_reads(window, sites, seed)
    is_snv_edit = is_snv(sites)[site_indexes]
    snv_indexes = site_indexes[is_snv_edit]
    snv_edits = (read_indexes[is_snv_edit], sites["pos"][snv_indexes])
    _set_bases(window, *snv_edits, sites["alt"][snv_indexes])
    try:
        if is_snv_edit.all():
            yield window
        else:
            other_edits = (read_indexes[~is_snv_edit], site_indexes[~is_snv_edit])
            with _apply_longer_variants(window, sites, *other_edits) as edited_window:
                yield edited_window
    finally:
        _set_bases(window, *snv_edits, window.reference[sites["pos"][snv_indexes] - window.start])


def group_independent_sites(positions: NDArray[np.int64]) -> Iterator[NDArray[np.int64]]:
    """Partition sorted `positions` into groups that can be edited together without affecting each other.

    Yields:
        The indexes of each group, whose positions are more than MARGIN apart.
    """
    nearby_counts = np.searchsorted(positions, positions + MARGIN, side="right") - np.arange(len(positions))
    group_count = int(nearby_counts.max(initial=0))
    for first_index in range(group_count):
        yield np.arange(first_index, len(positions), group_count)
