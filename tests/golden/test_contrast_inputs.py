"""Every input of the default network is pinned. Run this file as a module to pin a new encoding."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest

from smalti.alignment.discovery import discover_indels
from smalti.alignment.phasing import count_linkage
from smalti.alignment.sites import convert_to_sites, count_fragments, find_alleles
from smalti.alignment.variant_arrays import create_variants
from smalti.features.encoders import CONTRAST_ENCODER
from tests.alignment.bams import build_full_window, build_random_bam, pair_reads

PINNED_PATH = Path(__file__).with_name(f"{CONTRAST_ENCODER.name}.json")
CONTIG_LENGTH = 1200
# A processor may round a few bytes the other way.
MAX_SUM_ERROR = 2


def build_bam(directory):
    """Build noisy reads, with a germline deletion, a mosaic insertion, linked SNVs and unusual pairs."""
    bam = build_random_bam(directory, seed=11, length=CONTIG_LENGTH, fragment_count=450)
    for index in range(40):
        bam.add_read(500 + index, cigar=f"{60 - index}M2D50M")
    for index in range(12):
        substitutions = {position: bam.get_alt(position, 2) for position in (590, 594)}
        left_read = bam.add_read(540 + index // 2, substitutions, cigar=f"{60 - index // 2}M1I40M")
        right_read = bam.add_read(570, substitutions, cigar="30M1I60M")
        pair_reads(*((left_read, right_read) if index % 3 else (right_read, left_read)))
        left_read.is_proper_pair = right_read.is_proper_pair = index % 4 > 0
        left_read.mate_is_reverse = index % 5 > 0
    for start in range(510, 540):
        pair_reads(bam.add_read(start), bam.add_read(580, {594: bam.get_alt(594)}, quality=10))
    return bam


def sum_features(directory):
    """Return the sum of each feature over the sites of `build_bam`, weighted to depend on their order."""
    bam = build_bam(directory)
    window = build_full_window(bam)
    snvs = find_alleles(window, 0, CONTIG_LENGTH)
    indels = discover_indels(window, 0, CONTIG_LENGTH)
    mnv = create_variants([590], [bam.sequence[590:592]], [bam.get_alt(590, 2) + bam.get_alt(591)])
    sites = np.concatenate([snvs, convert_to_sites(indels), convert_to_sites(mnv)])
    sites["ploidy"] = 2
    count_fragments(window, sites)
    count_linkage(window, sites, np.arange(len(sites)))
    tensors = CONTRAST_ENCODER.encode(window, sites, 50).view(CONTRAST_ENCODER.dtype)[:, 0]
    site_weights = 1 + np.arange(len(sites)) % 2
    return {
        f"{field}.{name}": int(np.sum(tensors[field][..., index].T * site_weights))
        for field, names in CONTRAST_ENCODER.feature_names.items()
        for index, name in enumerate(names)
    }


def test_every_input_has_its_pinned_nonzero_sum(tmp_path):
    expected = json.loads(PINNED_PATH.read_text())
    assert [name for name, total in expected.items() if total <= MAX_SUM_ERROR] == []
    assert sum_features(tmp_path) == pytest.approx(expected, abs=MAX_SUM_ERROR)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        PINNED_PATH.write_text(json.dumps(sum_features(Path(temporary_directory)), indent=1) + "\n")
