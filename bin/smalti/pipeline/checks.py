"""The checks that stop a run before any row is processed.

A file that is missing, or that belongs to another reference, is a configuration error. Corrupt reads are
not detected here: they must fail only their own sample, in its own task.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

from smalti.alignment.alignments import Alignments
from smalti.alignment.read_groups import SampleSelectionError
from smalti.annotation.annotator import AnnotationPaths
from smalti.calling.config import CallingConfig, CallingResources
from smalti.calling.sample.sampled_windows import sample_windows
from smalti.compat.loader import load_model
from smalti.core.errors import InputError
from smalti.genome import regions
from smalti.genome.assembly import AssemblyMismatchError
from smalti.genome.contigs import format_names
from smalti.genome.ploidy import parse_sex
from smalti.genome.reference import Reference
from smalti.io.candidates import read_candidates
from smalti.io.delimited import TableRow
from smalti.io.hts_file import HtsFile
from smalti.io.htslib import is_url
from smalti.io.interval_files import read_regions
from smalti.io.vcf_parser import check_vcf_assembly
from smalti.pipeline.commands import CommandRegistry
from smalti.pipeline.file_inputs import FILE_OPTIONS
from smalti.rates.counting.arguments import create_count_job
from smalti.training.labels import parse_labelled_sample

type OptionValues = Mapping[str, Any]
"""The values of the options of `call` or `count`, by parameter name."""

_RESOURCE_OPTIONS = [field.name for field in fields(AnnotationPaths)]


@dataclass(frozen=True)
class RowToCheck:
    """A planned row whose files Nextflow has resolved. `PlannedLabelledSample` describes the other fields.

    Attributes:
        command_line: The arguments of `count` for a cohort, and of `call` for any other row.
    """

    type: str
    origin: str
    command_line: str
    labels: Sequence[Sequence[str]] = ()
    sheet_name: str = ""
    line_numbers: Sequence[int] = ()


class _Check(NamedTuple):
    """A check and the options that it depends on, so that a file that rows share is read once."""

    function: Callable[[OptionValues, Reference], None]
    option_names: Sequence[str]


def _check_files_exist(options: OptionValues, _reference: Reference) -> None:
    for url in filter(is_url, [options["reads"], options["candidates"] or ""]):
        HtsFile(url, "BAM, CRAM or VCF").close()
    reads_path = Path(options["reads"])
    if reads_path.is_file() and not options["index"]:
        stems = (reads_path, reads_path.with_suffix(""))
        suffixes = FILE_OPTIONS["reads"].index_suffixes["index"]
        if not any(Path(f"{stem}{suffix}").is_file() for stem in stems for suffix in suffixes):
            raise InputError(reads_path, "its index is missing; create it with `samtools index`")


def _check_sex(options: OptionValues, _reference: Reference) -> None:
    try:
        parse_sex(options["sex"] or "")
    except ValueError as error:
        raise InputError("sex", str(error)) from error


def _open_reads(options: OptionValues, reference: Reference) -> Alignments:
    return Alignments(
        options["reads"],
        reference,
        options["index"],
        sample=options["sample"],
        pool_read_groups=options["pool_read_groups"],
    )


def _check_reads_contigs(options: OptionValues, reference: Reference) -> None:
    with _ignore_corrupt_reads():
        alignments = _open_reads(options, reference)
        is_whole_genome = not (options["regions"] or options["candidates"])
        if is_whole_genome and (missing_contigs := alignments.find_contigs_without_reference()):
            evidence = (
                f"{reference.path} lacks {format_names(missing_contigs)} (specify regions to call the rest)"
            )
            raise AssemblyMismatchError(alignments.path, evidence)


def _check_reads_bases(options: OptionValues, reference: Reference) -> None:
    with _ignore_corrupt_reads():
        alignments = _open_reads(options, reference)
        genome_regions = regions.get_genome_regions(reference)
        covered_regions = {contig: genome_regions[contig] for contig in alignments.find_contigs_with_reads()}
        sample_windows(alignments, covered_regions, covered_base_goal=1)


@contextmanager
def _ignore_corrupt_reads() -> Iterator[None]:
    """Suppress every input error except a mismatch of assembly or sample."""
    try:
        yield
    except (AssemblyMismatchError, SampleSelectionError):
        raise
    except InputError:
        pass


def _check_regions(options: OptionValues, reference: Reference) -> None:
    if options["regions"]:
        read_regions(options["regions"], reference)


def _check_hotspots(options: OptionValues, reference: Reference) -> None:
    if options["hotspots"]:
        read_candidates(options["hotspots"], reference)


def _check_model(options: OptionValues, _reference: Reference) -> None:
    load_model(options["model"])


def _check_calling_resources(options: OptionValues, reference: Reference) -> None:
    resources = AnnotationPaths(**{name: options[name] for name in _RESOURCE_OPTIONS})
    CallingResources(reference, CallingConfig(rates=options["rates"], resources=resources))


def _check_count_options(options: OptionValues, _reference: Reference) -> None:
    create_count_job(**options).estimate_shard_count()


def _check_cohort_assembly(options: OptionValues, reference: Reference) -> None:
    """Check the first VCF only; the count checks every record."""
    for source in (options["vcf"] or ())[:1]:
        check_vcf_assembly(source, reference)


def _check_labels(row: RowToCheck, options: OptionValues) -> None:
    header, *field_lists = row.labels
    records = [
        TableRow(line_number, dict(zip(header, values, strict=True)))
        for line_number, values in zip(row.line_numbers, field_lists, strict=True)
    ]
    staged_paths = {name: str(options[name]) for name in ("reads", "index", "regions") if options[name]}
    sample_id = records[0].fields["sample"]
    parse_labelled_sample(row.sheet_name, sample_id, records, Reference(options["fasta"]), staged_paths)


# In order of increasing cost.
_SAMPLE_CHECKS = [
    _Check(_check_sex, ["sex"]),
    _Check(_check_files_exist, ["reads", "index", "candidates"]),
    _Check(_check_reads_contigs, ["reads", "index", "regions", "candidates", "sample", "pool_read_groups"]),
    _Check(_check_regions, ["regions"]),
    _Check(_check_reads_bases, ["reads"]),
    _Check(_check_hotspots, ["hotspots"]),
    _Check(_check_model, ["model"]),
    _Check(_check_calling_resources, ["rates", *_RESOURCE_OPTIONS]),
]


def check_rows(rows: Sequence[RowToCheck], commands: CommandRegistry) -> None:
    """Raise an `InputError` that names the first row with a configuration error."""
    call_command = commands.mosaic["call"]
    count_command = commands.rates["count"]
    samples = {
        row.origin: call_command.parse_arguments(row.command_line) for row in rows if row.type != "cohort"
    }
    cohorts = {
        row.origin: count_command.parse_arguments(row.command_line) for row in rows if row.type == "cohort"
    }

    _run_checks([_Check(_check_count_options, list(count_command.options))], cohorts)
    for row in rows:
        if row.type == "labelled":
            _check_labels(row, samples[row.origin])
    _run_checks(_SAMPLE_CHECKS, samples)
    _run_checks([_Check(_check_cohort_assembly, ["vcf"])], cohorts)


def _run_checks(checks: Sequence[_Check], options_by_origin: Mapping[str, OptionValues]) -> None:
    if not options_by_origin:
        return
    reference = Reference(next(iter(options_by_origin.values()))["fasta"])
    for check in checks:
        checked_keys = set()
        for origin, options in options_by_origin.items():
            key = repr([options[name] for name in check.option_names])
            if key in checked_keys:
                continue
            checked_keys.add(key)
            try:
                check.function(options, reference)
            except InputError as error:
                raise InputError(origin, str(error)) from error
