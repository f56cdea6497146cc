"""`smalti-mosaic call`, and the commands that run its four stages separately."""

__lazy_modules__ = [
    "smalti.annotation.annotator",
    "smalti.calling.config",
    "smalti.calling.genotype",
    "smalti.calling.profile",
    "smalti.calling.stage_files",
    "smalti.calling.stages",
    "smalti.compat.deepmosaic.batch",
    "smalti.compat.loader",
    "smalti.genome.reference",
    "smalti.io.tables",
    "smalti.models.model_file",
]

from pathlib import Path
from typing import Annotated

import typer

from smalti.alignment.platforms import ILLUMINA, PLATFORMS
from smalti.annotation.annotator import AnnotationPaths
from smalti.calling.config import CallingConfig, CallingResources
from smalti.calling.genotype import CallOutputs
from smalti.calling.profile import choose_shard_count, profile_sample
from smalti.calling.stage_files import SITES_FORMAT, EvidenceFile, read_profile, write_profile
from smalti.calling.stages import call_sample, scan_shard, score_shard
from smalti.cli import options
from smalti.cli.common import Fasta, Seed, Threads
from smalti.compat.deepmosaic.batch import call_input_txt
from smalti.compat.loader import genotype_with_recorded_rule, load_model
from smalti.core.errors import InputError
from smalti.core.files import check_output_paths
from smalti.genome.reference import Reference
from smalti.io.tables import check_table_suffix

app = typer.Typer()

_STAGES_PANEL = "The stages of call"
_SAMPLESHEET_SUFFIXES = (".txt", ".tsv", ".csv")


@app.command("call")
def run_call(
    reads: Annotated[
        str, typer.Argument(help="Path or URL of an indexed BAM or CRAM, or a DeepMosaic input.txt.")
    ],
    fasta: Fasta,
    out: Annotated[
        Path,
        typer.Option(
            help="Output VCF, as NAME.vcf.gz; the other outputs share its prefix. For input.txt, a directory."
        ),
    ],
    index: options.IndexOption = None,
    sample: options.SampleNameOption = None,
    pool_read_groups: options.PoolReadGroupsOption = False,
    regions: options.RegionsOption = None,
    candidates: options.CandidatesOption = None,
    hotspots: options.HotspotsOption = None,
    sex: options.SexOption = None,
    force_sex: options.ForceSexOption = False,
    depth: options.DepthOption = None,
    platform: options.PlatformOption = "auto",
    model: options.ModelOption = None,
    burden: options.BurdenOption = None,
    rates: options.RatesOption = None,
    contamination: options.ContaminationOption = None,
    lod_goal: options.LodGoalOption = 0.1,
    resource_directory: options.ResourcesOption = None,
    population: options.PopulationOption = None,
    repeats: options.RepeatsOption = None,
    segdups: options.SegdupsOption = None,
    genes: options.GenesOption = None,
    normals: options.NormalsOption = None,
    device: options.DeviceOption = "auto",
    seed: Seed = 0,
    threads: Threads = 1,
) -> None:
    """Call mosaic SNVs, MNVs and indels in one sample, without a matched control."""
    annotation_paths = AnnotationPaths(population, repeats, segdups, genes, normals)
    annotation_paths = annotation_paths.fill_from_directory(resource_directory)
    config = CallingConfig(burden, rates, contamination, annotation_paths, lod_goal)
    resources = CallingResources(Reference(fasta), config)
    if reads.lower().endswith(_SAMPLESHEET_SUFFIXES):
        if any((index, sample, candidates, sex, depth)):
            raise InputError(
                reads, "is a samplesheet, so --index, --sample, --candidates, --sex and --depth do not apply"
            )
        call_input_txt(
            reads,
            load_model(model, PLATFORMS.get(platform, ILLUMINA).architecture),
            resources,
            out,
            regions=regions,
            hotspots=hotspots,
            force_sex=force_sex,
            pool_read_groups=pool_read_groups,
            platform=platform,
            device=device,
            seed=seed,
            threads=threads,
        )
        return
    check_output_paths(
        CallOutputs.from_vcf_path(out),
        reads,
        index,
        regions,
        candidates,
        hotspots,
        rates,
        *annotation_paths.list_sources(),
    )
    alignments = options.open_alignments(reads, fasta, index, sample, pool_read_groups)
    profile = profile_sample(
        alignments,
        regions=regions,
        candidates=candidates,
        hotspots=hotspots,
        sex=options.parse_sex_option(sex),
        force_sex=force_sex,
        depth=depth,
        platform=platform,
        seed=seed,
    )
    calling_model = load_model(model, profile.sample.platform.architecture)
    call_sample(alignments, profile, calling_model, resources, out, device, threads)


@app.command("profile", rich_help_panel=_STAGES_PANEL)
def run_profile(
    reads: options.ReadsArgument,
    fasta: Fasta,
    out: Annotated[Path, typer.Option(help="Output profile, as Parquet.")],
    index: options.IndexOption = None,
    sample: options.SampleNameOption = None,
    pool_read_groups: options.PoolReadGroupsOption = False,
    regions: options.RegionsOption = None,
    candidates: options.CandidatesOption = None,
    hotspots: options.HotspotsOption = None,
    sex: options.SexOption = None,
    force_sex: options.ForceSexOption = False,
    depth: options.DepthOption = None,
    platform: options.PlatformOption = "auto",
    seed: Seed = 0,
    shards: options.ShardsOption = None,
) -> None:
    """Estimate depth and sex, partition the genome, and print the number of shards to scan."""
    check_output_paths([out], reads, fasta, index, regions, candidates, hotspots)
    check_table_suffix(out, ())
    profile = profile_sample(
        options.open_alignments(reads, fasta, index, sample, pool_read_groups),
        regions=regions,
        candidates=candidates,
        hotspots=hotspots,
        sex=options.parse_sex_option(sex),
        force_sex=force_sex,
        depth=depth,
        platform=platform,
        seed=seed,
    )
    write_profile(profile, out)
    print(shards or choose_shard_count([profile]))


@app.command("scan", rich_help_panel=_STAGES_PANEL)
def run_scan(
    reads: options.ReadsArgument,
    fasta: Fasta,
    profile: options.ProfileOption,
    out: Annotated[Path, typer.Option(help="Output sites and their tensors, as Parquet.")],
    shard: options.ShardOption = "1/1",
    index: options.IndexOption = None,
    model: options.ModelOption = None,
    threads: Threads = 1,
) -> None:
    """Discover one shard's candidate sites, and encode them for the network."""
    check_output_paths([out], reads, fasta, profile, index, model)
    check_table_suffix(out, ())
    sample_profile = read_profile(profile)
    alignments = options.open_alignments(
        reads, fasta, index, sample_profile.sample.name, sample_profile.sample.is_pooled
    )
    calling_model = load_model(model, sample_profile.sample.platform.architecture)
    scan_shard(alignments, sample_profile, calling_model, options.parse_shard_option(shard), out, threads)


@app.command("score", rich_help_panel=_STAGES_PANEL)
def run_score(
    sites: Annotated[Path, typer.Argument(help="Output of the scan command.")],
    out: Annotated[Path, typer.Option(help="Output scored sites, as Parquet.")],
    model: options.ModelOption = None,
    device: options.DeviceOption = "auto",
    threads: Threads = 1,
) -> None:
    """Score one shard's sites with the network."""
    check_output_paths([out], sites, model)
    check_table_suffix(out, ())
    stored_encoding = EvidenceFile(sites, SITES_FORMAT).provenance["encoding"]
    score_shard(sites, load_model(model, stored_encoding), out, device, threads)


@app.command("genotype", rich_help_panel=_STAGES_PANEL)
def run_genotype(
    scored: Annotated[list[Path], typer.Argument(help="All scored shards of the sample, in any order.")],
    profile: options.ProfileOption,
    fasta: Fasta,
    out: Annotated[
        Path, typer.Option(help="Output VCF, as NAME.vcf.gz; the other outputs share its prefix.")
    ],
    burden: options.BurdenOption = None,
    rates: options.RatesOption = None,
    contamination: options.ContaminationOption = None,
    lod_goal: options.LodGoalOption = 0.1,
    resource_directory: options.ResourcesOption = None,
    population: options.PopulationOption = None,
    repeats: options.RepeatsOption = None,
    segdups: options.SegdupsOption = None,
    genes: options.GenesOption = None,
    normals: options.NormalsOption = None,
) -> None:
    """Merge the shards, classify and annotate each site, and write the calls and QC metrics."""
    annotation_paths = AnnotationPaths(population, repeats, segdups, genes, normals)
    annotation_paths = annotation_paths.fill_from_directory(resource_directory)
    check_output_paths(
        CallOutputs.from_vcf_path(out), *scored, profile, rates, *annotation_paths.list_sources()
    )
    config = CallingConfig(burden, rates, contamination, annotation_paths, lod_goal)
    resources = CallingResources(Reference(fasta), config)
    genotype_with_recorded_rule(read_profile(profile), scored, resources, out)
