#!/usr/bin/env bash
# Records how format_1/ was written, by the executables of commit 73448b4 (release 0.1.0), from simulated data.
# Those files stand for what users have stored, so they are never written again by a later release.
set -euo pipefail
output_directory=$(realpath "$1")
cd "$(mktemp -d)"

smalti-mosaic simulate --out . --sample donor --contigs chr1=16000,chrX=6000 --sex male --depth 90 \
    --mosaics 24 --fractions 0.1,0.2,0.3 --artifacts 30 --repeats 1 --oxidation 0.002 --insert-size 280 --seed 4
bgzip ref.fa && samtools faidx ref.fa.gz
samtools view --no-PG -h donor.bam | grep -v '^@PG' | samtools view --no-PG -b -o reads.bam && samtools index reads.bam

smalti-mosaic profile reads.bam --fasta ref.fa.gz --out profile.parquet
smalti-mosaic scan reads.bam --fasta ref.fa.gz --profile profile.parquet --out sites.parquet
smalti-mosaic score sites.parquet --out scored.parquet
smalti-mosaic genotype scored.parquet --profile profile.parquet --fasta ref.fa.gz --out calls.vcf.gz
smalti-mosaic normals calls.vcf.gz --out normals.vcf.gz

echo sample,reads,chrom,pos,ref,alt,label >labels.csv
bcftools query --include 'TYPE="snp"' --format 'donor,reads.bam,%CHROM,%POS,%REF,%ALT,%CLASS\n' donor.truth.vcf.gz |
    sed -n 1,6p >>labels.csv
smalti-mosaic examples labels.csv --fasta ref.fa.gz --out compact.examples.parquet
smalti-mosaic examples labels.csv --fasta ref.fa.gz --architecture resnet18 --out rgb.examples.parquet

printf 'sample,reads\ndonor,reads.bam\n' >unlabelled.csv
smalti-mosaic train unlabelled.csv --fasta ref.fa.gz --epochs 1 --out training
cp training/best.safetensors network.safetensors
smalti-mosaic score sites.parquet --model network.safetensors --out network.scored.parquet

printf 'chr1\t0\t16000\nchrX\t0\t6000\n' >regions.bed
smalti-rates count --fasta ref.fa.gz --vcf population.vcf.gz --regions regions.bed --k 3 --spectrum --out counts.parquet
smalti-rates fit counts.parquet --out model.parquet
smalti-rates fit counts.parquet --prior baymer --out baymer.model.parquet

cp ref.fa.gz* reads.bam* population.vcf.gz* normals.vcf.gz* calls* regions.bed labels.csv ./*.parquet \
    network.safetensors "$output_directory"
