"""Profiling and encoding variants that are held in memory, whether or not the reads support them."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from smalti.alignment.alignments import Alignments
from smalti.alignment.variant_arrays import argsort_variants, create_variants
from smalti.calling.profile import Profile, SampleProperties, profile_sample
from smalti.calling.scan import TileScanner
from smalti.calling.tiles import UNCALLED_SCHEMA, Tile, create_targets
from smalti.core.temporary_files import create_temporary_directory
from smalti.features.encoders import Encoder
from smalti.genome.regions import NO_INTERVALS
from smalti.genome.variants import Variant


def can_encode(encoder: Encoder, variant: Variant) -> bool:
    """Return whether `encoder` handles the type of a normalized variant."""
    return not encoder.is_snv_only or len(variant.ref) == len(variant.alt) == 1


def profile_variants(alignments: Alignments, variants: Iterable[Variant], **profile_options: Any) -> Profile:
    """Return the profile of a call with `variants` as its `--candidates`, passing on `profile_options`."""
    lines = (f"{contig}\t{start + 1}\t.\t{ref}\t{alt}\n" for contig, start, ref, alt in variants)
    with create_temporary_directory() as directory:
        candidates_path = Path(directory, "sites.vcf")
        candidates_path.write_text("".join(lines))
        return profile_sample(alignments, candidates=candidates_path, **profile_options)


def create_variant_tiles(variants: Iterable[Variant], max_sites_per_tile: int) -> Iterator[Tile]:
    """Yield tiles that hold normalized `variants` as sorted targets, with no intervals to scan."""
    for contig, contig_variants in itertools.groupby(sorted(variants), lambda variant: variant.contig):
        for batch in itertools.batched(contig_variants, max_sites_per_tile):
            _, positions, refs, alts = map(list, zip(*batch, strict=True))
            targets = create_targets(create_variants(positions, refs, alts))
            yield Tile(
                contig, NO_INTERVALS, targets[argsort_variants(targets)], UNCALLED_SCHEMA.empty_table()
            )


def create_exhaustive_scanner(
    alignments: Alignments, sample: SampleProperties, encoder: Encoder
) -> TileScanner:
    """Create a scanner that encodes every covered site, including those that a call would not score."""
    return TileScanner(alignments, sample, encoder.with_site_selector(lambda sites: sites["depth"] > 0))
