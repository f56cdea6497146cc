"""The scores of a read against a haplotype, against a comparison of one base at a time."""

import numpy as np

from smalti.alignment.realignment import ALT_ALLELE, REF_ALLELE, score_alignment
from smalti.alignment.variant_arrays import create_variants
from smalti.genome.bases import N, decode_bases, encode_bases
from tests.alignment.bams import build_full_window, build_random_bam

PADDING = 200


def test_scores_equal_those_of_a_spliced_haplotype(tmp_path):
    window = build_full_window(build_random_bam(tmp_path, seed=0))
    rng = np.random.default_rng(0)
    reference = rng.integers(0, N + 1, 300, np.uint8)
    window = window._replace(start=0, reference=reference)
    bases = window.reads.bases
    qualities = window.reads.qualities
    for _ in range(500):
        position = int(rng.integers(0, 280))
        ref = reference[position : position + rng.integers(1, 20)]
        alt = decode_bases(rng.integers(0, N, rng.integers(2, 20)))
        variant = create_variants([position], [decode_bases(ref)], [alt])[0]
        allele = int(rng.choice([REF_ALLELE, ALT_ALLELE]))
        allele_bases = encode_bases(alt) if allele == ALT_ALLELE else ref
        haplotype = np.concatenate([reference[:position], allele_bases, reference[position + len(ref) :]])
        start, end = np.sort(rng.integers(0, 2 * PADDING, 2)).tolist()
        expected_bases = np.pad(haplotype, PADDING, constant_values=N)[position + start : position + end]
        bases[start:end] = np.where(rng.random(end - start) < 0.03, rng.integers(0, N + 1), expected_bases)

        is_mismatch = (bases[start:end] != expected_bases) & (
            np.maximum(bases[start:end], expected_bases) < N
        )
        mismatch_qualities = qualities[start:end][is_mismatch].astype(int)
        expected_scores = (mismatch_qualities.clip(max=40).sum(), (mismatch_qualities >= 20).sum())
        assert score_alignment(window, variant, allele, PADDING, start, end) == expected_scores
