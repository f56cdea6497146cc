include { getErrorStrategy } from '../utils/errors'
include { formatArguments ; formatOption ; formatTag } from '../utils/shell'

// Finds and encodes the candidate sites of one shard.
process SCAN {
    tag { formatTag(task, meta.id) }
    label 'scan'
    label 'streams'
    errorStrategy { getErrorStrategy(task, "Sample ${meta.id}", meta.sources) }

    input:
    tuple val(meta), val(shard), path(profile),
        path(reads, stageAs: 'reads/*'), path(reads_index, stageAs: 'reads/*'),
        path(index, stageAs: 'index/*'),
        path(model, stageAs: 'model/*')
    tuple path(fasta, stageAs: 'fasta/*'), path(fasta_fai, stageAs: 'fasta/*'), path(fasta_gzi, stageAs: 'fasta/*')
    val code_digest

    output:
    tuple val(meta), path("${shard}.sites.parquet"), emit: sites

    script:
    def args = task.ext.args ?: ''
    """
    ${task.ext.prelude ?: ''}
    smalti-mosaic scan ${formatArguments(reads, meta.urls?.reads)} \\
        ${formatOption('--index', index, meta.urls?.index)} \\
        ${formatOption('--fasta', fasta)} \\
        ${formatOption('--model', model)} \\
        --profile ${profile} \\
        --shard ${shard}/${meta.shard_count} \\
        --threads ${task.cpus} \\
        ${meta.options ?: ''} ${args} \\
        --out ${shard}.sites.parquet
    """

    stub:
    """
    touch ${shard}.sites.parquet
    """
}
