"""Scoring and training on a CUDA GPU: throughput, and agreement with the CPU and across shards.

    PYTHONPATH=bin python benchmarks/gpu.py

EfficientNet-b4 is trained briefly from random weights on real reads, so that its scores span its threshold.
The scored reads are the same ones with spike-ins, which give PASS calls to compare. Times are wall times.
"""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pysam
import torch
from common import READS_DIRECTORY, create_temporary_directory, print_header, print_row, run_smalti_mosaic
from efficientnet_pytorch import EfficientNet
from numpy.typing import NDArray

from smalti.calling.scan import TileEvidence
from smalti.calling.score import TileScorer
from smalti.calling.stage_files import SCORED_FORMAT, SITES_FORMAT, EvidenceFile
from smalti.compat.loader import load_model
from smalti.features.encoders import RGB_ENCODER
from smalti.models.model_file import DEFAULT_MODEL_PATH

DATASET_DIRECTORY = READS_DIRECTORY / "hg002_linked_chr20"
READS_PATH = DATASET_DIRECTORY / "HG002.bam"
REGIONS_PATH = DATASET_DIRECTORY / "regions.bed"
FASTA_OPTION = ("--fasta", DATASET_DIRECTORY / "ref.fa.gz")
THREADS_OPTION = ("--threads", os.cpu_count())
ARCHITECTURE = "efficientnet-b4"
DEEPMOSAIC_BATCH_SIZE = 10
EPOCH_COUNT = 6
MAX_ARTIFACT_COUNT = 1000
SPIKE_IN_COUNT = 200
SHARD_COUNT = 3
REPEAT_COUNT = 3


def measure_median_seconds(function: Callable[[], object]) -> float:
    """Return the median wall time of REPEAT_COUNT calls, after one call to warm up."""
    function()
    durations = []
    for _ in range(REPEAT_COUNT):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return float(np.median(durations))


def train_image_network(directory: Path) -> Path:
    """Train twice on the GPU with one seed, print whether the runs agree, and return the last epoch."""
    samplesheet_path = directory / "labels.csv"
    examples_path = directory / "examples.parquet"
    samplesheet_path.write_text(f"sample,reads,regions\nHG002,{READS_PATH},{REGIONS_PATH}\n")
    run_smalti_mosaic(
        *("examples", samplesheet_path, "--architecture", ARCHITECTURE, *FASTA_OPTION, *THREADS_OPTION),
        *("--max-artifacts", MAX_ARTIFACT_COUNT, "--out", examples_path),
    )
    model_paths = []
    for output_directory in (directory / "first", directory / "second"):
        usage = run_smalti_mosaic(
            *("train", examples_path, "--architecture", ARCHITECTURE, "--init", "scratch"),
            *("--epochs", EPOCH_COUNT, "--device", "cuda", "--out", output_directory),
        )
        model_paths.append(output_directory / "epochs" / f"epoch-{EPOCH_COUNT:02}.safetensors")
        print(f"{EPOCH_COUNT} epochs of {ARCHITECTURE}: {usage.wall_seconds:.0f} s", flush=True)
    print("The two runs give the same file:", len({path.read_bytes() for path in model_paths}) == 1)
    print((directory / "first" / "history.tsv").read_text())
    return model_paths[0]


def measure_library_throughput(tiles: list[TileEvidence]) -> float:
    """Return the sites per second of `efficientnet_pytorch` in 32 bits, at DeepMosaic's batch size.

    DeepMosaic's loading and scaling of the images are not timed.
    """
    images = np.concatenate([tile.tensors.ravel() for tile in tiles]).view(RGB_ENCODER.dtype)["image"]
    inputs = (torch.from_numpy(images.copy()).permute(0, 3, 1, 2) / 255).contiguous()
    module = EfficientNet.from_name(ARCHITECTURE, num_classes=3).to("cuda").eval()

    @torch.no_grad()
    def predict_logits() -> None:
        for batch in inputs.split(DEEPMOSAIC_BATCH_SIZE):
            module(batch.to("cuda")).tolist()

    return len(inputs) / measure_median_seconds(predict_logits)


def print_throughput_table(model_path: Path, sites_path: Path) -> None:
    """Print the sites per second from tiles in host memory to scores in host memory."""
    tiles = list(EvidenceFile(sites_path, SITES_FORMAT))
    site_count = sum(len(tile.tensors) for tile in tiles)
    scorer = TileScorer(load_model(model_path), "cuda")
    seconds = measure_median_seconds(lambda: list(scorer.score_tiles(lambda tile: tile, tiles, threads=1)))
    gpu_gigabytes = torch.cuda.max_memory_reserved() / 1e9
    library_throughput = measure_library_throughput(tiles)
    print_header("sites", "tiles", "library, sites/s", "Smalti, sites/s", "ratio", "Smalti's GPU memory, GB")
    throughput = site_count / seconds
    print_row(
        *(site_count, len(tiles), f"{library_throughput:,.0f}", f"{throughput:,.0f}"),
        *(f"{throughput / library_throughput:.1f}", f"{gpu_gigabytes:.1f}"),
    )


def read_scores(*scored_paths: Path) -> NDArray[np.floating]:
    """Return the scores of the encoded sites, by contig and position."""
    tiles = [tile for path in scored_paths for tile in EvidenceFile(path, SCORED_FORMAT) if len(tile.sites)]
    tiles.sort(key=lambda tile: (tile.contig, tile.sites["pos"][0]))
    return np.concatenate([tile.sites["score"][tile.sites["is_encoded"]] for tile in tiles])


def read_pass_calls(vcf_path: Path) -> set[tuple[object, ...]]:
    """Return the contig, position and alleles of each PASS record."""
    with pysam.VariantFile(str(vcf_path)) as file:
        return {(record.chrom, record.pos, record.alleles) for record in file if "PASS" in record.filter}


def print_agreement_row(model_path: Path, reads_path: Path, profile_path: Path, directory: Path) -> None:
    """Compare the CPU with the GPU, and one shard with SHARD_COUNT, and leave `sites.parquet`."""
    directory.mkdir()
    run_stage = partial(run_smalti_mosaic, working_directory=directory)
    model_options = ("--model", model_path, *THREADS_OPTION)
    scan_arguments = ("scan", reads_path, *FASTA_OPTION, "--profile", profile_path, *model_options)
    run_stage(*scan_arguments, "--out", "sites.parquet")
    wall_seconds = []
    for device in ("cpu", "cuda"):
        scored_name = f"{device}.parquet"
        usage = run_stage("score", "sites.parquet", *model_options, "--device", device, "--out", scored_name)
        wall_seconds.append(usage.wall_seconds)
        run_stage(
            "genotype", scored_name, "--profile", profile_path, *FASTA_OPTION, "--out", f"{device}.vcf.gz"
        )
    shard_paths = [directory / f"{number}.parquet" for number in range(1, SHARD_COUNT + 1)]
    for shard_path in shard_paths:
        run_stage(*scan_arguments, "--shard", f"{shard_path.stem}/{SHARD_COUNT}", "--out", "shard.parquet")
        run_stage("score", "shard.parquet", *model_options, "--device", "cuda", "--out", shard_path)

    cpu_scores = read_scores(directory / "cpu.parquet")
    gpu_scores = read_scores(directory / "cuda.parquet")
    cpu_calls = read_pass_calls(directory / "cpu.vcf.gz")
    gpu_calls = read_pass_calls(directory / "cuda.vcf.gz")
    print_row(
        *(load_model(model_path).architecture, len(cpu_scores), np.sum(cpu_scores >= 0)),
        *(f"{seconds:.1f}" for seconds in wall_seconds),
        f"{np.abs(cpu_scores - gpu_scores).max():.1g}",
        np.sum((cpu_scores >= 0) != (gpu_scores >= 0)),
        *(len(cpu_calls), len(cpu_calls ^ gpu_calls)),
        np.sum(read_scores(*shard_paths) != gpu_scores),
    )


def main(work_directory: Path) -> None:
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {os.cpu_count()} cores", flush=True)
    image_model_path = train_image_network(work_directory)
    profile_path = work_directory / "profile.parquet"
    reads_path = work_directory / "spiked.bam"
    run_smalti_mosaic(
        *("spike", READS_PATH, *FASTA_OPTION, "--regions", REGIONS_PATH),
        *("--mosaics", SPIKE_IN_COUNT, "--out", reads_path),
    )
    run_smalti_mosaic("profile", reads_path, *FASTA_OPTION, "--regions", REGIONS_PATH, "--out", profile_path)
    print_header(
        *("network", "scored sites", "accepted", "score on CPU, s", "score on GPU, s", "max difference"),
        *("accepted on one device", "PASS", "PASS on one device", "scores that depend on shards"),
    )
    print_agreement_row(DEFAULT_MODEL_PATH, reads_path, profile_path, work_directory / "default")
    print_agreement_row(image_model_path, reads_path, profile_path, work_directory / "image")
    print_throughput_table(image_model_path, work_directory / "image" / "sites.parquet")


if __name__ == "__main__":
    with create_temporary_directory() as temporary_directory:
        main(temporary_directory)
