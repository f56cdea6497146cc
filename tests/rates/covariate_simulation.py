"""A genome with CpG islands, and mutations whose rate depends on known covariate effects."""

import numpy as np
import pysam

from smalti.genome.bases import BASE_SYMBOLS, A, C, G, T, decode_bases

ISLAND_PERIOD = 10_000
ISLAND_LENGTH = 2_000
ISLAND_EFFECT = 0.2
TRACK_SEGMENT_LENGTH = 7_000
TRACK_EFFECTS = np.array([0.5, 1.0, 2.0])


def draw_island_sequence(length, rng):
    """Draw base codes in which CpGs are depleted outside of the islands."""
    sequence = rng.integers(0, 4, length).astype(np.uint8)
    cpg_starts = np.flatnonzero((sequence[:-1] == C) & (sequence[1:] == G))
    is_lost = (cpg_starts % ISLAND_PERIOD >= ISLAND_LENGTH) & (rng.random(len(cpg_starts)) < 0.8)
    sequence[cpg_starts[is_lost]] = T
    return sequence


def write_fasta(path, sequences):
    path.write_text("".join(f">{name}\n{decode_bases(codes)}\n" for name, codes in sequences.items()))
    pysam.faidx(str(path))
    return path


def get_track_values(positions):
    return positions // TRACK_SEGMENT_LENGTH % len(TRACK_EFFECTS)


def write_track(path, contig, length):
    starts = np.arange(0, length, TRACK_SEGMENT_LENGTH)
    rows = zip(
        starts, np.minimum(starts + TRACK_SEGMENT_LENGTH, length), get_track_values(starts), strict=True
    )
    path.write_text("".join(f"{contig}\t{start}\t{end}\t{value}\n" for start, end, value in rows))
    return path


def find_cpg_transitions(sequence):
    """Return a mask, as (position, new base)."""
    is_cpg_start = np.r_[(sequence[:-1] == C) & (sequence[1:] == G), False]
    mask = np.zeros((len(sequence), 4), bool)
    mask[:, T] = is_cpg_start
    mask[:, A] = np.roll(is_cpg_start, 1)
    return mask


def compute_true_rates(sequence, base_rate, with_track=False):
    """Return probabilities as (position, new base). They saturate as those of a large cohort do."""
    positions = np.arange(len(sequence))
    cpg_factors = 20 * np.where(positions % ISLAND_PERIOD < ISLAND_LENGTH, ISLAND_EFFECT, 1)
    event_counts = base_rate * np.where(find_cpg_transitions(sequence), cpg_factors[:, None], 1)
    event_counts[positions, sequence] = 0
    if with_track:
        event_counts *= TRACK_EFFECTS[get_track_values(positions), None]
    return -np.expm1(-event_counts)


def write_mutations(path, contig, sequence, rates, rng):
    positions, alts = np.nonzero(rng.random(rates.shape) < rates)
    lines = [
        f"{contig}\t{position + 1}\t.\t{BASE_SYMBOLS[ref]}\t{BASE_SYMBOLS[alt]}\t.\t.\t.\n"
        for position, ref, alt in zip(
            positions.tolist(), sequence[positions].tolist(), alts.tolist(), strict=True
        )
    ]
    path.write_text("##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n" + "".join(lines))
    return path
