"""The default model's sites per second against EfficientNet-b4's, and the size of a stored site.

    PYTHONPATH=bin python benchmarks/scoring.py

b4's speed does not depend on its weights, so they are random. It is timed without encoding, and with the
malloc settings that building an image network applies.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from common import READS_DIRECTORY, create_temporary_directory, measure_cpu_seconds, print_header, print_row
from efficientnet_pytorch import EfficientNet
from numpy.typing import NDArray
from spike_in import open_real_reads

from smalti.alignment.alignments import Alignments
from smalti.alignment.phasing import count_linkage
from smalti.alignment.sites import MIN_ALT_FRAGMENTS, count_fragments, create_sites, find_alleles
from smalti.alignment.window import ReadWindow, build_window
from smalti.calling.profile import Profile, profile_sample
from smalti.calling.stage_files import SITES_FORMAT, EvidenceFile
from smalti.calling.stages import scan_shard
from smalti.calling.tiles import NO_TARGETS
from smalti.compat.loader import load_model
from smalti.features.encoders import CONTRAST_ENCODER, RGB_ENCODER
from smalti.models.image import ImageModule
from smalti.models.inference import Predictor
from smalti.models.torch_backend import run_module
from smalti.simulate.genome import make_genome
from smalti.simulate.people import draw_person, plant_mosaics
from smalti.simulate.reads import simulate_reads
from smalti.simulate.settings import Library

REPEAT_COUNT = 3
IMAGE_SHAPE = (3, 500, 300)
REAL_SAMPLES = {
    "real linked reads": ("hg002_linked_chr20", "HG002"),
    "real NovaSeq": ("na12878_novaseq_chr21_22", "NA12878"),
}


def measure_min_cpu_seconds(function: Callable[[], object]) -> float:
    """Return the shortest CPU time of REPEAT_COUNT calls, after one call to warm up."""
    function()
    return min(measure_cpu_seconds(function) for _ in range(REPEAT_COUNT))


def measure_b4_throughputs() -> tuple[float, float]:
    """Return sites per second in b4's own library, at the better of two batch sizes, and in Smalti."""
    smalti_module = ImageModule("efficientnet-b4", {}).eval()
    library_module = EfficientNet.from_name("efficientnet-b4", num_classes=3).eval()
    with torch.inference_mode():
        library_throughput = max(
            batch_size
            / measure_min_cpu_seconds(partial(library_module, torch.rand(batch_size, *IMAGE_SHAPE)))
            for batch_size in (1, 4)
        )
    tensors = np.full((1, RGB_ENCODER.size), 100, np.uint8)
    return library_throughput, 1 / measure_min_cpu_seconds(partial(run_module, smalti_module, tensors))


def simulate_hiseq_reads(directory: Path) -> Alignments:
    """Simulate 100 kb at 200x, with 90 mosaic variants."""
    genome = make_genome(directory / "ref.fa", {"chr1": 100_000}, seed=1)
    individual = plant_mosaics(genome, draw_person(genome, seed=1), [0.05, 0.1, 0.2] * 30, seed=1)
    simulate_reads(genome, individual, Library(200, instrument="hiseq"), directory / "reads.bam", seed=1)
    return Alignments(directory / "reads.bam", genome.reference)


def measure_default_throughput(alignments: Alignments, profile: Profile) -> tuple[int, float]:
    """Return the candidate count and sites per second of counting, phasing, encoding and inference."""
    predictor = Predictor(load_model(), "cpu")

    def score_candidates(window: ReadWindow, candidates: NDArray[np.void]) -> None:
        sites = create_sites(candidates["pos"], candidates["alt"])
        sites["ploidy"] = 2
        count_fragments(window, sites)
        count_linkage(window, sites, np.arange(len(sites)))
        predictor.predict_logits(CONTRAST_ENCODER.encode(window, sites, profile.sample.depth.expected_depth))

    site_count = 0
    cpu_seconds = 0.0
    for tile in profile.tiles:
        for batch in alignments.read_batches(tile.contig, tile.intervals):
            window = build_window(batch, alignments.reference)
            alleles = find_alleles(window, batch.start, batch.end)
            count_fragments(window, alleles)
            if len(candidates := alleles[alleles["alt_count"] >= MIN_ALT_FRAGMENTS]):
                site_count += len(candidates)
                cpu_seconds += measure_min_cpu_seconds(partial(score_candidates, window, candidates))
    return site_count, site_count / cpu_seconds


def measure_bytes_per_site(alignments: Alignments, profile: Profile, sites_path: Path) -> float:
    """Return a sites file's size per encoded site, although it also stores sites without a tensor."""
    tiles = [replace(tile, targets=NO_TARGETS) for tile in profile.tiles]
    scan_shard(alignments, replace(profile, tiles=tiles), load_model(), (1, 1), sites_path)
    return sites_path.stat().st_size / sum(
        len(evidence.tensors) for evidence in EvidenceFile(sites_path, SITES_FORMAT)
    )


def main(work_directory: Path) -> None:
    torch.set_num_threads(1)
    library_throughput, smalti_throughput = measure_b4_throughputs()
    print(
        f"EfficientNet-b4: {library_throughput:.1f} sites/s in its library, {smalti_throughput:.1f} in Smalti"
    )
    print(f"A tensor has {CONTRAST_ENCODER.size:,} bytes before compression")
    samples: list[tuple[str, Alignments, Path | None]] = [
        ("simulated HiSeq", simulate_hiseq_reads(work_directory), None)
    ]
    for label, (dataset_name, individual) in REAL_SAMPLES.items():
        samples.append(
            (label, open_real_reads(dataset_name, individual), READS_DIRECTORY / dataset_name / "regions.bed")
        )
    print_header("reads", "depth", "sites", "sites/s", "times b4", "times Smalti's b4", "stored kB per site")
    for label, alignments, regions_path in samples:
        profile = profile_sample(alignments, regions=regions_path)
        site_count, throughput = measure_default_throughput(alignments, profile)
        print_row(
            label,
            f"{profile.sample.depth.expected_depth:.0f}",
            f"{site_count:,}",
            f"{throughput:,.0f}",
            f"{throughput / library_throughput:,.0f}",
            f"{throughput / smalti_throughput:,.0f}",
            f"{measure_bytes_per_site(alignments, profile, work_directory / 'sites.parquet') / 1000:.1f}",
        )


if __name__ == "__main__":
    with create_temporary_directory() as temporary_directory:
        main(temporary_directory)
