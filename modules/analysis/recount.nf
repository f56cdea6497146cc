include { getErrorStrategy } from '../utils/errors'
include { getPublishedPath } from '../utils/publishing'
include { formatArguments ; formatOption ; formatTag ; quote ; renameOutputs } from '../utils/shell'

// Genotypes every call of an individual in each of its samples, `meta.sample_ids`.
process RECOUNT {
    tag { formatTag(task, meta.id) }
    label 'scan'
    label 'streams'
    errorStrategy { getErrorStrategy(task, "Individual ${meta.id}", meta.sources) }
    publishDir params.outdir, mode: 'copy', overwrite: true, saveAs: { name -> getPublishedPath(meta, name) }

    input:
    tuple val(meta),
        path(calls, stageAs: 'calls?/*'),
        path(reads, stageAs: 'reads?/*'),
        path(index, stageAs: 'index?/*')
    tuple path(fasta, stageAs: 'fasta/*'), path(fasta_fai, stageAs: 'fasta/*'), path(fasta_gzi, stageAs: 'fasta/*')
    val code_digest

    output:
    tuple val(meta), path('out.vcf.gz'), emit: vcf
    tuple val(meta), path('out.vcf.gz.{tbi,csi}'), emit: vcf_index
    tuple val(meta), path('out.tsv'), emit: tsv
    tuple val(meta), path('out.tissues.json'), emit: summary

    script:
    def args = task.ext.args ?: ''
    """
    ${task.ext.prelude ?: ''}
    smalti-mosaic recount ${formatArguments(reads, meta.urls?.reads)} \\
        ${formatOption('--index', index, meta.urls?.index)} \\
        ${formatOption('--sample', meta.sample_ids)} \\
        ${formatOption('--sites', calls)} \\
        ${formatOption('--fasta', fasta)} \\
        --threads ${task.cpus} \\
        ${meta.options ?: ''} ${args} \\
        --out named/${quote(meta.id)}.vcf.gz
    ${renameOutputs(meta.id)}
    """

    stub:
    """
    touch out.{vcf.gz,vcf.gz.tbi,tsv,tissues.json}
    """
}
