"""Helpers that run `smalti-mosaic` in process and parse its outputs."""

import gzip
import json

import pysam

from smalti.cli.mosaic import app


def run_mosaic(command, *arguments, **options):
    flags = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in options.items()
    ]
    app([command, *map(str, arguments), *flags], standalone_mode=False)


class CallResults:
    """The outputs of one call. A site is a (contig, 1-based position, REF, ALT) tuple."""

    def __init__(self, vcf):
        self.vcf = vcf
        self._prefix = vcf.name.removesuffix(".vcf.gz")
        with pysam.VariantFile(vcf) as variant_file:
            self.records = list(variant_file)
        self.metrics = json.loads(self.get_sidecar_path(".qc.json").read_text())
        self.by_site = {
            (record.chrom, record.pos, record.ref, (record.alts or ".")[0]): record for record in self.records
        }
        self.passing_sites = {site for site, record in self.by_site.items() if "PASS" in record.filter}

    def get_sidecar_path(self, suffix):
        return self.vcf.with_name(self._prefix + suffix)

    def format_records(self):
        return [str(record) for record in self.records]

    def read_callable_intervals(self):
        lines = gzip.decompress(self.get_sidecar_path(".callable.bed.gz").read_bytes()).decode().splitlines()
        return [(contig, int(start), int(end)) for contig, start, end in map(str.split, lines)]

    def read_output_files(self):
        """Return the bytes of every output file, by suffix."""
        return {
            path.name.removeprefix(self._prefix): path.read_bytes()
            for path in self.vcf.parent.glob(f"{self._prefix}[._]*")
        }

    def read_results(self):
        """Return `read_output_files` without the header's command, which names the input files."""
        files = self.read_output_files()
        lines = gzip.decompress(files[".vcf.gz"]).splitlines()
        files[".vcf.gz"] = [line for line in lines if not line.startswith(b"##smalti_command=")]
        del files[".vcf.gz.tbi"]
        return files


def run_call(reads, fasta, out, **options):
    run_mosaic("call", reads, fasta=fasta, out=out, **options)
    return CallResults(out)


def write_scored_shards(donor, directory, shard_count, threads=1, **profile_options):
    """Run profile, scan and score. Return the path of the profile and the paths of the scored shards."""
    profile = directory / "profile.parquet"
    sites = directory / "sites.parquet"
    run_mosaic("profile", donor.reads, fasta=donor.fasta, out=profile, **profile_options)
    scored_paths = [directory / f"scored{number}.parquet" for number in range(1, shard_count + 1)]
    for shard_number, scored_path in enumerate(scored_paths, 1):
        shard = f"{shard_number}/{shard_count}"
        run_mosaic(
            "scan", donor.reads, fasta=donor.fasta, profile=profile, shard=shard, threads=threads, out=sites
        )
        run_mosaic("score", sites, threads=threads, out=scored_path)
    return profile, scored_paths


def run_stages(donor, directory, shard_count, threads=1, **profile_options):
    profile, scored_paths = write_scored_shards(donor, directory, shard_count, threads, **profile_options)
    vcf = directory / "staged.vcf.gz"
    run_mosaic("genotype", *reversed(scored_paths), profile=profile, fasta=donor.fasta, out=vcf)
    return CallResults(vcf)


def write_sites(path, sites):
    rows = (f"{contig}\t{position}\t.\t{ref}\t{alt}\t.\t.\t.\n" for contig, position, ref, alt in sites)
    path.write_text("##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n" + "".join(rows))
    return path


def call_sites(bam, sites, **options):
    """Write the reads of the BAM builder `bam`, and call them with `sites` as the candidates."""
    candidates = write_sites(bam.path.with_name("sites.vcf"), sites)
    return run_call(*bam.write(), bam.path.with_name("calls.vcf.gz"), candidates=candidates, **options)


def get_allele_depths(record):
    return record.samples[0]["AD"]
