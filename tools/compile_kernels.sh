#!/usr/bin/env bash
# Runs `track` and every command that the pipeline does, on simulated data, so that numba's cache holds their kernels.
set -euo pipefail
temporary_directory=$(mktemp -d)
trap 'rm -rf "$temporary_directory"' EXIT
cd "$temporary_directory"
mosaic() { smalti-mosaic --quiet "$@"; }
rates() { smalti-rates --quiet "$@"; }

mosaic demo-data --out .
printf 'chr1\t100000\t101000\tgene\n' >features.bed

for cohort in north south; do
    rates count --fasta ref.fa --vcf $cohort.vcf.gz --k 5 --spectrum --out $cohort.parquet
done
printf 'chr1\t0\t100000\t0.5\nchr1\t100000\t200000\t1.5\n' >timing.bedgraph
rates count --fasta ref.fa --vcf north.vcf.gz --k 8 --covariate timing=timing.bedgraph --out deep.parquet
rates fit deep.parquet --types 'C>T' --out deep.model.parquet
for format in bw bedgraph parquet; do
    rates track human --fasta ref.fa --regions features.bed --out track.$format
done
rates match north.parquet south.parquet --out-dir matched
rates fit north.parquet --out north.model.parquet
rates fit south.parquet --joint --out south.model.parquet
rates compare north.model.parquet south.model.parquet --out comparison.parquet

for tissue in blood skin; do
    mosaic profile $tissue.bam --fasta ref.fa --regions targets.bed --out profile.parquet >/dev/null
    mosaic scan $tissue.bam --fasta ref.fa --profile profile.parquet --out sites.parquet
    mosaic score sites.parquet --out scored.parquet
    mosaic genotype scored.parquet --fasta ref.fa --profile profile.parquet --out $tissue.vcf.gz \
        --population population.vcf.gz --repeats features.bed
    mosaic pileups $tissue.bam --fasta ref.fa --calls $tissue.tsv
done
mosaic call blood.bam --fasta ref.fa --candidates skin.vcf.gz --rates north.model.parquet --out supplied.vcf.gz
mosaic table blood.vcf.gz skin.vcf.gz --out calls.tsv
mosaic joint samples.csv --fasta ref.fa --regions targets.bed --out joint.vcf.gz
mosaic recount blood.bam skin.bam --fasta ref.fa --sites blood.vcf.gz --out donor.vcf.gz
mosaic spectrum blood.vcf.gz --fasta ref.fa --features features.bed --out spectrum
mosaic examples samples.csv --fasta ref.fa --out examples.parquet
awk 'NR == 1 {print "sample reads chrom pos alt label"} NR == 2 {print $1, $1 ".bam", $3, $4, $6, "mosaic"}' \
    calls.tsv >labels.txt
for network in compact resnet18; do
    mosaic examples labels.txt --fasta ref.fa --architecture $network --depths 30 --out examples.parquet
done
mosaic report . --out report.html

for platform in hifi ont; do
    mosaic simulate --platform $platform --contigs chr1=100000 --depth 30 --mosaics 4 --indels 2 --fractions 0.2 --out $platform
    mosaic call $platform/sample.bam --fasta $platform/ref.fa --out $platform.vcf.gz
    mosaic pileups $platform/sample.bam --fasta $platform/ref.fa --calls $platform.tsv
done
