"""One sample's fragment counts at known sites, and its error rates around them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.alignments import Alignments
from smalti.alignment.decoder import DEFAULT_READ_CAPACITY
from smalti.alignment.discovery import discover_indels
from smalti.alignment.platform_detection import resolve_platform
from smalti.alignment.platforms import ILLUMINA, Platform
from smalti.alignment.sites import count_fragments, create_sites
from smalti.alignment.window import build_window
from smalti.calling.sample.error_rates import ErrorRates
from smalti.calling.sample.repeat_substitutions import measure_snv_repeats
from smalti.calling.sample.sampled_windows import check_reference_bases
from smalti.calling.sample.statistics import SampleStatistics, collect_window_statistics, merge_statistics
from smalti.calling.sample.unusable_reads import ReadUsability, assess_reads, compute_unusable_fractions
from smalti.core.errors import InputError
from smalti.core.parallel import map_in_order
from smalti.core.progress import track_progress
from smalti.genome.reference import Reference
from smalti.genome.regions import build_interval_mask, merge_intervals

type SitesByContig = Mapping[str, NDArray[np.void]]
"""Each contig's uncounted rows of the site dtype of `alignment.sites`, sorted by position."""

MAX_AMPLICON_READS = 8 * DEFAULT_READ_CAPACITY
"""The deepest amplicon pileup that is not downsampled. The decoder's 32-bit offsets allow little more."""

# Error rates are estimated from this many bases on either side of each site.
_FLANK_LENGTH = 100
# In bases. The cost of a window grows with its length, and most sites are far apart.
_MAX_BATCH_LENGTH = 4000
_SITES_PER_TASK = 256


@dataclass(frozen=True)
class Tissue:
    """A sample's BAM or CRAM. It is opened on demand, since each open file holds a large buffer."""

    name: str
    reads: str
    index: str | None = None
    pool_read_groups: bool = False
    platform: Platform | None = None
    """None detects it from the reads."""

    def open_alignments(self, reference: Reference, amplicons: bool = False) -> Alignments:
        """Open the reads.

        Args:
            amplicons: Keep duplicates, and allow `MAX_AMPLICON_READS` in a pileup.
        """
        capacity = MAX_AMPLICON_READS if amplicons else DEFAULT_READ_CAPACITY
        return Alignments(
            self.reads,
            reference,
            self.index,
            capacity,
            keep_duplicates=amplicons,
            sample=self.name,
            pool_read_groups=self.pool_read_groups,
        )


class TissueCounts(NamedTuple):
    """One sample's counts at the requested sites."""

    sites: NDArray[np.void]
    """The counted sites of all contigs, in the requested order."""
    error_rates: ErrorRates
    unusable_read_fractions: dict[str, float]
    """The fraction of the reads around the sites under each key of `unusable_reads.REASON_DESCRIPTIONS`."""


class _TaskCounts(NamedTuple):
    sites: NDArray[np.void]
    background_statistics: SampleStatistics
    usabilities: list[ReadUsability]


def build_tissues(
    reference: Reference,
    reads_paths: Sequence[str],
    names: Sequence[str],
    index_paths: Sequence[str],
    platform_names: Sequence[str],
    pool_read_groups: bool = False,
) -> list[Tissue]:
    """Validate each file of reads against the reference, and give it a unique sample name.

    Args:
        names: One per file; an empty string selects the file's own sample name.
        index_paths: One per file; an empty string selects the index in the file's directory.
        platform_names: One value of `--platform` per file.
    """
    tissues: dict[str, Tissue] = {}
    for reads_path, supplied_name, index_path, platform_name in zip(
        reads_paths, names, index_paths, platform_names, strict=True
    ):
        alignments = Alignments(
            reads_path,
            reference,
            index_path or None,
            sample=supplied_name or None,
            pool_read_groups=pool_read_groups,
        )
        alignments.find_contigs_with_reads()  # raises InputError for another assembly
        name = alignments.sample.name
        if not name.isprintable():
            raise InputError(reads_path, f"the sample name {name!r} contains a control character")
        if name in tissues:
            message = (
                f"its sample name, {name}, is also that of {tissues[name].reads}; name each with --sample"
            )
            raise InputError(reads_path, message)
        platform = resolve_platform(alignments, platform_name)
        tissues[name] = Tissue(name, reads_path, index_path or None, pool_read_groups, platform)
    return list(tissues.values())


def count_tissue_sites(
    alignments: Alignments, sites_by_contig: SitesByContig, threads: int = 1, platform: Platform = ILLUMINA
) -> TissueCounts:
    """Count the fragments at the sites, and estimate error rates from their flanks.

    Args:
        platform: Selects the model of errors, and does not affect the counts.
    """
    tasks = [
        (contig, sites[start_index : start_index + _SITES_PER_TASK])
        for contig, sites in sites_by_contig.items()
        for start_index in range(0, len(sites), _SITES_PER_TASK)
    ]
    pending_results = map_in_order(partial(_count_task, alignments, platform), tasks, threads)
    results = list(track_progress(pending_results, len(tasks), "counting"))
    no_sites = create_sites(np.empty(0, np.int64), np.empty(0))
    return TissueCounts(
        sites=np.concatenate([no_sites, *(result.sites for result in results)]),
        error_rates=ErrorRates(
            merge_statistics(result.background_statistics for result in results), platform
        ),
        unusable_read_fractions=compute_unusable_fractions(
            usability for result in results for usability in result.usabilities
        ),
    )


def _count_task(
    alignments: Alignments, platform: Platform, task: tuple[str, NDArray[np.void]]
) -> _TaskCounts:
    contig, uncounted_sites = task
    sites = uncounted_sites.copy()
    positions = sites["pos"].copy()
    flank_starts = np.maximum(positions - _FLANK_LENGTH, 0)
    flanks = merge_intervals(np.column_stack([flank_starts, positions + _FLANK_LENGTH + 1]))
    window_statistics = []
    usabilities = []
    for batch in alignments.read_batches(contig, flanks, max_span=_MAX_BATCH_LENGTH):
        usabilities.append(assess_reads(batch.reads, batch.start, batch.end))
        window = build_window(batch, alignments.reference)
        check_reference_bases(alignments, batch, window)
        start_index, end_index = np.searchsorted(positions, [batch.start, batch.end])
        batch_sites = sites[start_index:end_index]
        discover_indels(window, batch.start, batch.end)
        count_fragments(window, batch_sites)
        if platform.has_long_reads:
            measure_snv_repeats(window, batch_sites)
        batch_sites["is_downsampled"] = batch.is_downsampled
        # In a deep amplicon, one variant would outweigh all the errors of its context.
        is_background = build_interval_mask(flanks, batch.start, batch.end)
        is_background[batch_sites["pos"] - batch.start] = False
        window_statistics.append(
            collect_window_statistics(window, batch.start, is_background, batch_sites[:0], platform)
        )
    return _TaskCounts(sites, merge_statistics(window_statistics), usabilities)
