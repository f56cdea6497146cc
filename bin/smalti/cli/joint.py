"""`smalti-mosaic joint`, and the commands that run its three stages separately."""

__lazy_modules__ = [
    "smalti.annotation.annotator",
    "smalti.calling.config",
    "smalti.calling.decision_rule",
    "smalti.calling.joint.genotype",
    "smalti.calling.joint.group",
    "smalti.calling.joint.profile",
    "smalti.calling.joint.stage_files",
    "smalti.calling.joint.stages",
    "smalti.calling.profile",
    "smalti.compat.loader",
    "smalti.genome.reference",
    "smalti.io.tables",
    "smalti.mosaic.joint_profile",
]

from pathlib import Path
from typing import Annotated

import typer

from smalti.annotation.annotator import AnnotationPaths
from smalti.calling.config import CallingConfig, CallingResources
from smalti.calling.decision_rule import CallingModel
from smalti.calling.joint.genotype import JointOutputs, genotype_group
from smalti.calling.joint.group import read_group, select_samples
from smalti.calling.joint.profile import GroupProfile, ProfileOptions
from smalti.calling.joint.stage_files import read_group_profile, write_group_profile
from smalti.calling.joint.stages import call_group, scan_group_shard
from smalti.calling.profile import choose_shard_count
from smalti.cli import options
from smalti.cli.common import Fasta, Seed, Threads
from smalti.compat.loader import load_model
from smalti.core.errors import InputError
from smalti.core.files import check_output_paths
from smalti.genome.reference import Reference
from smalti.io.tables import check_table_suffix
from smalti.mosaic.joint_profile import profile_and_check_group

app = typer.Typer()

_STAGES_PANEL = "The stages of joint"

SamplesheetArgument = Annotated[
    Path,
    typer.Argument(help="Table with sample and reads, and optionally individual, status and other columns."),
]
PedigreeOption = Annotated[
    Path | None, typer.Option(help="PED file, whose IDs are the samplesheet's individual, else its sample.")
]
ForceSexOption = Annotated[
    bool, typer.Option("--force-sex", help="Accept a stated sex that the reads contradict.")
]
NetworkOption = Annotated[
    Path | None, typer.Option(help="Trained network. It replaces the bundled one of its platform.")
]
GroupProfileOption = Annotated[Path, typer.Option(help="Output of the joint-profile command.")]
JointVcfOption = Annotated[
    Path, typer.Option(help="Output VCF, as NAME.vcf.gz; the other outputs share its prefix.")
]


def _load_network(path: Path | None) -> "CallingModel | None":
    """Load the value of --model."""
    if path is None:
        return None
    model = load_model(path)
    if not model.decision_rule.uses_count_model:
        raise InputError(path, "is a DeepMosaic checkpoint, whose decision rule applies to one sample only")
    return model


def _select_networks(model: "CallingModel | None", group_profile: "GroupProfile") -> list["CallingModel"]:
    """Return each sample's network: `model` for its own platform, and otherwise a bundled one."""
    platforms = [profile.sample.platform for profile in group_profile.profiles]
    models = {platform: load_model(None, platform.architecture) for platform in set(platforms)}
    if model:
        if model.encoder.platform not in models:
            label = model.encoder.platform.label
            raise InputError("--model", f"is a network for {label} reads, which no sample has")
        models[model.encoder.platform] = model
    return [models[platform] for platform in platforms]


@app.command("joint")
def run_joint(
    samplesheet: SamplesheetArgument,
    fasta: Fasta,
    out: JointVcfOption,
    pedigree: PedigreeOption = None,
    pool_read_groups: options.PoolReadGroupsOption = False,
    regions: options.RegionsOption = None,
    candidates: options.CandidatesOption = None,
    hotspots: options.HotspotsOption = None,
    force_sex: ForceSexOption = False,
    platform: options.PlatformOption = "auto",
    model: NetworkOption = None,
    burden: options.BurdenOption = None,
    rates: options.RatesOption = None,
    contamination: options.ContaminationOption = None,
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
    """Call families, or several tissues of an individual, together, and infer each variant's origin."""
    group = read_group(samplesheet, pedigree, pool_read_groups, platform)
    annotation_paths = AnnotationPaths(population, repeats, segdups, genes, normals)
    annotation_paths = annotation_paths.fill_from_directory(resource_directory)
    check_output_paths(
        JointOutputs.from_vcf_path(out),
        samplesheet,
        pedigree,
        regions,
        candidates,
        hotspots,
        rates,
        *annotation_paths.list_sources(),
    )
    reference = Reference(fasta)
    resources = CallingResources(reference, CallingConfig(burden, rates, contamination, annotation_paths))
    network = _load_network(model)
    profile_options = ProfileOptions(regions or group.regions, candidates, hotspots, force_sex, seed)
    group_profile, alignments = profile_and_check_group(group, reference, profile_options, pedigree, threads)
    networks = _select_networks(network, group_profile)
    call_group(alignments, group_profile, networks, resources, out, device, threads)


@app.command("joint-profile", rich_help_panel=_STAGES_PANEL)
def run_joint_profile(
    samplesheet: SamplesheetArgument,
    fasta: Fasta,
    out: Annotated[Path, typer.Option(help="Output profile, as Parquet.")],
    pedigree: PedigreeOption = None,
    pool_read_groups: options.PoolReadGroupsOption = False,
    regions: options.RegionsOption = None,
    candidates: options.CandidatesOption = None,
    hotspots: options.HotspotsOption = None,
    force_sex: ForceSexOption = False,
    platform: options.PlatformOption = "auto",
    seed: Seed = 0,
    shards: options.ShardsOption = None,
    threads: Threads = 1,
) -> None:
    """Profile a group's samples, check their relationships, and print the number of shards to scan."""
    check_output_paths([out], samplesheet, fasta, pedigree, regions, candidates, hotspots)
    check_table_suffix(out, ())
    group = read_group(samplesheet, pedigree, pool_read_groups, platform)
    profile_options = ProfileOptions(regions or group.regions, candidates, hotspots, force_sex, seed)
    group_profile, _ = profile_and_check_group(group, Reference(fasta), profile_options, pedigree, threads)
    write_group_profile(group_profile, out)
    print(shards or choose_shard_count(group_profile.profiles))


@app.command("joint-scan", rich_help_panel=_STAGES_PANEL)
def run_joint_scan(
    samplesheet: SamplesheetArgument,
    fasta: Fasta,
    profile: GroupProfileOption,
    out: Annotated[Path, typer.Option(help="Output scored sites, as Parquet.")],
    shard: options.ShardOption = "1/1",
    model: NetworkOption = None,
    device: options.DeviceOption = "auto",
    threads: Threads = 1,
) -> None:
    """Discover one shard's candidate sites, and count and score them in all samples of a group."""
    check_output_paths([out], samplesheet, fasta, profile, model)
    check_table_suffix(out, ())
    group_profile = read_group_profile(profile)
    pooling_by_name = {sample.name: sample.pool_read_groups for sample in group_profile.group.samples}
    reference = Reference(fasta)
    alignments = [
        sample._replace(pool_read_groups=pooling_by_name[sample.name]).open_alignments(reference)
        for sample in select_samples(samplesheet, list(pooling_by_name))
    ]
    shard_numbers = options.parse_shard_option(shard)
    networks = _select_networks(_load_network(model), group_profile)
    scan_group_shard(alignments, group_profile, networks, shard_numbers, out, device, threads)


@app.command("joint-genotype", rich_help_panel=_STAGES_PANEL)
def run_joint_genotype(
    scored: Annotated[list[Path], typer.Argument(help="All scanned shards of the group, in any order.")],
    profile: GroupProfileOption,
    fasta: Fasta,
    out: JointVcfOption,
    burden: options.BurdenOption = None,
    rates: options.RatesOption = None,
    contamination: options.ContaminationOption = None,
    resource_directory: options.ResourcesOption = None,
    population: options.PopulationOption = None,
    repeats: options.RepeatsOption = None,
    segdups: options.SegdupsOption = None,
    genes: options.GenesOption = None,
    normals: options.NormalsOption = None,
) -> None:
    """Merge a group's shards, infer the origin of each site, and write the calls."""
    annotation_paths = AnnotationPaths(population, repeats, segdups, genes, normals)
    annotation_paths = annotation_paths.fill_from_directory(resource_directory)
    check_output_paths(
        JointOutputs.from_vcf_path(out), *scored, profile, rates, *annotation_paths.list_sources()
    )
    config = CallingConfig(burden, rates, contamination, annotation_paths)
    genotype_group(read_group_profile(profile), scored, CallingResources(Reference(fasta), config), out)
