"""The covariates that `--covariate NAME=TRACK` adds, and the choice of their bins."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from smalti.core.errors import InputError, Source
from smalti.genome.reference import Reference
from smalti.io.signal_tracks import SignalTrack, open_signal_track
from smalti.rates.covariates.bins import SEQUENCE_COVARIATES, BinArray, Covariate

type Tracks = Mapping[str, SignalTrack]
"""Opened tracks, by covariate name."""

_MAX_VALUE_BINS_BY_TRACK_COUNT = {1: 8, 2: 8, 3: 8, 4: 8, 5: 4, 6: 3, 7: 2, 8: 2}
"""With the bin of missing values, the tracks' bins have at most 6,561 combinations."""
_ASSIGNMENT_PATTERN = re.compile(r"\s*(?P<name>[A-Za-z][\w.-]*)\s*=\s*(?P<path>.+)", re.ASCII | re.DOTALL)
_SAMPLED_WINDOW_LENGTH = 1 << 16
_SAMPLED_BASE_COUNT = 1 << 24
"""A track that covers more bases is sampled in evenly spaced windows to find its quantiles."""


def parse_track_paths(assignments: Sequence[str]) -> dict[str, str]:
    """Parse the values of `--covariate` into each covariate's path, sorted by name."""
    paths: dict[str, str] = {}
    for assignment in assignments:
        match = _ASSIGNMENT_PATTERN.fullmatch(assignment)
        if not match:
            raise InputError(
                "--covariate", f"expected NAME=TRACK, such as timing=timing.bedgraph, found {assignment!r}"
            )
        if match["name"] in paths:
            raise InputError("--covariate", f"the name {match['name']} is duplicated")
        paths[match["name"]] = match["path"]
    return dict(sorted(paths.items()))


def open_tracks(assignments: Sequence[str] | None, reference: Reference) -> Tracks:
    """Open the tracks that the values of `--covariate` name."""
    paths: Mapping[str, Source] = parse_track_paths(assignments or ())
    if len(paths) > max(_MAX_VALUE_BINS_BY_TRACK_COUNT):
        raise InputError(
            "--covariate", f"expected at most {max(_MAX_VALUE_BINS_BY_TRACK_COUNT)}, found {len(paths)}"
        )
    for covariate in SEQUENCE_COVARIATES:
        if covariate.name in paths:
            raise InputError("--covariate", f"{covariate.name} is computed from the FASTA; use another name")
    return {name: open_signal_track(path, reference) for name, path in paths.items()}


def define_covariates(tracks: Tracks, reference: Reference) -> tuple[Covariate, ...]:
    """Return the sequence covariates, and one for each track with bins that cover about equal lengths."""
    covariates = list(SEQUENCE_COVARIATES)
    for name, track in tracks.items():
        bin_count = _MAX_VALUE_BINS_BY_TRACK_COUNT[len(tracks)]
        boundaries = (
            (1.0,) if track.is_indicator else _choose_boundaries(*_sample_values(track, reference), bin_count)
        )
        covariates.append(Covariate(name, boundaries, is_track=True))
    return tuple(covariates)


def _sample_values(
    track: SignalTrack, reference: Reference
) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    """Return the sorted distinct values in a sample of the track, and the number of bases with each."""
    stride = _SAMPLED_WINDOW_LENGTH * (1 + track.covered_base_count // _SAMPLED_BASE_COUNT)
    value_chunks = []
    length_chunks = []
    for contig, length in reference.lengths.items():
        for start in range(0, length, stride):
            starts, ends, values = track.fetch_intervals(contig, start, start + _SAMPLED_WINDOW_LENGTH)
            value_chunks.append(values)
            length_chunks.append(ends - starts)
    distinct_values, value_indexes = np.unique(np.concatenate(value_chunks), return_inverse=True)
    return distinct_values, np.bincount(value_indexes, np.concatenate(length_chunks))


def _choose_boundaries(
    values: NDArray[np.float32], base_counts: NDArray[np.float64], bin_count: int
) -> tuple[float, ...]:
    """Give each bin in turn an equal fraction of the remaining bases, so that ties waste no bins."""
    if len(values) <= bin_count:
        return tuple(values[1:].tolist())
    cumulative_counts = np.r_[0, base_counts.cumsum()]
    boundaries = []
    start_index = 0
    for remaining_bin_count in range(bin_count, 1, -1):
        start_count = cumulative_counts[start_index]
        target_count = start_count + (cumulative_counts[-1] - start_count) / remaining_bin_count
        end_index = max(int(np.abs(cumulative_counts - target_count).argmin()), start_index + 1)
        start_index = min(end_index, len(values) - remaining_bin_count + 1)
        boundaries.append(float(values[start_index]))
    return tuple(boundaries)


def fetch_track_bins(
    covariates: Sequence[Covariate], tracks: Tracks, contig: str, start: int, end: int
) -> BinArray:
    """Fetch the bins of the track covariates among `covariates`, over the 0-based range `[start, end)`."""
    track_covariates = [covariate for covariate in covariates if covariate.is_track]
    bins = np.empty((len(track_covariates), end - start), np.uint8)
    for covariate, covariate_bins in zip(track_covariates, bins, strict=True):
        track = tracks[covariate.name]
        starts, ends, values = track.fetch_intervals(contig, start, end)
        gap_bin = covariate.assign_bins(np.array(0 if track.is_indicator else np.nan))
        # The range consists of gaps and intervals in alternation.
        segment_bins = np.full(2 * len(values) + 1, gap_bin, np.uint8)
        segment_bins[1::2] = covariate.assign_bins(values)
        covariate_bins[:] = segment_bins.repeat(
            np.diff(np.r_[start, np.column_stack([starts, ends]).ravel(), end])
        )
    return bins
