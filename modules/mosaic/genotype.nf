include { getErrorStrategy } from '../utils/errors'
include { getPublishedPath } from '../utils/publishing'
include { formatArguments ; formatOption ; formatRatesOption ; formatTag ; linkRates } from '../utils/shell'

// Genotypes and annotates a sample's scored sites, and draws the pileups of its best calls.
process GENOTYPE {
    tag { formatTag(task, meta.id) }
    label 'tables'
    label 'streams'
    errorStrategy { getErrorStrategy(task, "Sample ${meta.id}", meta.sources) }
    publishDir params.outdir, mode: 'copy', overwrite: true, saveAs: { name -> getPublishedPath(meta, name) }

    input:
    tuple val(meta), path(scored), path(profile),
        path(reads, stageAs: 'reads/*'), path(reads_index, stageAs: 'reads/*'),
        path(index, stageAs: 'index/*'),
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
    tuple val(meta), path('out.tsv'), emit: tsv
    tuple val(meta), path('out.callable.bed.gz'), emit: callable_regions
    tuple val(meta), path('out.targets.tsv'), emit: targets, optional: true
    tuple val(meta), path('out.qc.json'), emit: qc
    tuple val(meta), path('out_mqc.json'), emit: multiqc
    tuple val(meta), path('out.pileups.parquet'), emit: pileups
    tuple val(meta), path('out.predictions.tsv'), emit: predictions, optional: true

    script:
    def args = task.ext.args ?: ''
    def args2 = task.ext.args2 ?: ''
    """
    ${task.ext.prelude ?: ''}
    ${linkRates(meta, rates)}
    smalti-mosaic genotype ${scored} \\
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
    smalti-mosaic pileups ${formatArguments(reads, meta.urls?.reads)} \\
        ${formatOption('--index', index, meta.urls?.index)} \\
        ${formatOption('--fasta', fasta)} \\
        ${formatOption('--sample', meta.id)} \\
        --calls out.tsv \\
        ${meta.pileups_options ?: ''} ${args2} \\
        --out out.pileups.parquet
    """

    stub:
    """
    touch out.{vcf.gz,vcf.gz.tbi,tsv,callable.bed.gz,qc.json,pileups.parquet} out_mqc.json
    """
}
