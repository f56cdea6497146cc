"""Calling every sample of a DeepMosaic `input.txt`."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from smalti.alignment.alignments import Alignments
from smalti.alignment.platforms import AUTO_PLATFORM
from smalti.alignment.read_groups import SampleSelectionError
from smalti.calling.config import CallingResources
from smalti.calling.decision_rule import CallingModel
from smalti.calling.genotype import CallOutputs
from smalti.calling.profile import Profile, profile_sample
from smalti.calling.stages import call_sample
from smalti.compat.deepmosaic.predictions import PREDICTIONS_HEADER
from smalti.compat.deepmosaic.samplesheet import read_input_txt
from smalti.core.errors import Source
from smalti.core.files import check_output_paths, write_atomically
from smalti.genome.reference import Reference
from smalti.io.samplesheet import check_file_name, parse_depth_field, parse_sex_field, resolve_path_field
from smalti.models.inference import DeviceName

_MERGED_PREDICTIONS_NAME = "final_predictions.txt"


class _SampleJob(NamedTuple):
    reads_path: str
    candidates_path: str | None
    profile: Profile
    outputs: CallOutputs


def _merge_predictions(paths: Iterable[Path], output_path: Path) -> None:
    bodies = (path.read_text("utf-8").removeprefix(PREDICTIONS_HEADER) for path in paths)
    with write_atomically(output_path) as temporary_path:
        temporary_path.write_text("".join([PREDICTIONS_HEADER, *bodies]), "utf-8")


def _open_reads(path: str, reference: Reference, sample_name: str, pool_read_groups: bool) -> Alignments:
    """Open a row's reads. As in DeepMosaic they are pooled, unless `sample_name` is an `SM` value."""
    try:
        return Alignments(path, reference, sample=sample_name, pool_read_groups=pool_read_groups)
    except SampleSelectionError:
        return Alignments(path, reference, sample=sample_name, pool_read_groups=True)


def call_input_txt(
    samplesheet_path: Source,
    model: CallingModel,
    resources: CallingResources,
    output_directory: Path,
    *,
    regions: Source | None = None,
    hotspots: Source | None = None,
    device: DeviceName = "auto",
    force_sex: bool = False,
    pool_read_groups: bool = False,
    platform: str = AUTO_PLATFORM,
    seed: int = 0,
    threads: int = 1,
) -> None:
    """Write `SAMPLE.vcf.gz` for each sample and, with a DeepMosaic checkpoint, one merged prediction table.

    Every row is validated before the first sample is called.
    """
    jobs = []
    for row in read_input_txt(samplesheet_path):
        sample_name = row.fields["sample"]
        check_file_name(sample_name, f"{samplesheet_path}, line {row.line_number}")
        reads_path = resolve_path_field(samplesheet_path, row, "reads") or ""
        candidates_path = resolve_path_field(samplesheet_path, row, "candidates")
        profile = profile_sample(
            _open_reads(reads_path, resources.reference, sample_name, pool_read_groups),
            regions=regions,
            candidates=candidates_path,
            hotspots=hotspots,
            sex=parse_sex_field(samplesheet_path, row),
            force_sex=force_sex,
            depth=parse_depth_field(samplesheet_path, row),
            platform=platform,
            seed=seed,
        )
        outputs = CallOutputs.from_vcf_path(output_directory / f"{sample_name}.vcf.gz")
        jobs.append(_SampleJob(reads_path, candidates_path, profile, outputs))
    output_paths = [path for job in jobs for path in job.outputs]
    check_output_paths(
        output_paths, samplesheet_path, regions, hotspots, *(job.candidates_path for job in jobs)
    )

    for job in jobs:
        alignments = _open_reads(
            job.reads_path, resources.reference, job.profile.sample.name, pool_read_groups
        )
        call_sample(alignments, job.profile, model, resources, job.outputs.vcf, device, threads)
    if model.decision_rule.writes_predictions:
        _merge_predictions(
            (job.outputs.predictions for job in jobs), output_directory / _MERGED_PREDICTIONS_NAME
        )
