include { getErrorStrategy } from '../utils/errors'
include { getPublishedPath } from '../utils/publishing'
include { formatOption ; formatRatesOption ; formatTag ; linkRates ; writeSamplesheet } from '../utils/shell'

// Infers the origins of a family's scored sites, and draws each sample's pileups of the best calls.
process JOINT_GENOTYPE {
    tag { formatTag(task, meta.id) }
    label 'tables'
    label 'streams'
    errorStrategy { getErrorStrategy(task, "Family ${meta.id}", meta.sources) }
    publishDir params.outdir, mode: 'copy', overwrite: true, saveAs: { name -> getPublishedPath(meta, name) }

    input:
    tuple val(meta), path(scored), path(profile),
        path(reads, stageAs: 'reads?/*'),
        path(index, stageAs: 'index?/*'),
        path(rates, stageAs: 'rates/*'),
        path(population, stageAs: 'population?/*'), path(population_index, stageAs: 'population?/*'),
        path(repeats, stageAs: 'repeats?/*'),
        path(segdups, stageAs: 'segdups?/*'),
        path(genes, stageAs: 'genes/*'),
        path(normals, stageAs: 'normals/*'), path(normals_index, stageAs: 'normals/*')
    tuple path(fasta, stageAs: 'fasta/*'), path(fasta_fai, stageAs: 'fasta/*'), path(fasta_gzi, stageAs: 'fasta/*')
    val code_digest

    output:
    tuple val(meta), path('out.vcf.gz'), emit: vcf
    tuple val(meta), path('out.vcf.gz.{tbi,csi}'), emit: vcf_index
    tuple val(meta), path('out.joint.tsv'), emit: tsv
    tuple val(meta), path('out.joint.json'), emit: summary
    tuple val(meta), path('out.joint.pileups.parquet'), emit: pileups

    script:
    def args = task.ext.args ?: ''
    def args2 = task.ext.args2 ?: ''
    """
    ${task.ext.prelude ?: ''}
    ${linkRates(meta, rates)}
    smalti-mosaic joint-genotype ${scored} \\
        --profile ${profile} \\
        ${formatOption('--fasta', fasta)} \\
        ${formatRatesOption(meta, rates)} \\
        ${formatOption('--population', population, meta.urls?.population)} \\
        ${formatOption('--repeats', repeats)} \\
        ${formatOption('--segdups', segdups)} \\
        ${formatOption('--genes', genes)} \\
        ${formatOption('--normals', normals)} \\
        ${meta.options ?: ''} ${args} \\
        --out out.vcf.gz
    ${writeSamplesheet(meta, reads, index)}
    smalti-mosaic joint-pileups samples.csv ${formatOption('--fasta', fasta)} --calls out.vcf.gz ${args2}
    """

    stub:
    """
    touch out.{vcf.gz,vcf.gz.tbi,joint.tsv,joint.json,joint.pileups.parquet}
    """
}
