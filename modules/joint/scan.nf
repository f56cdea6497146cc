include { getErrorStrategy } from '../utils/errors'
include { formatOption ; formatTag ; writeSamplesheet } from '../utils/shell'

// Finds one shard's candidate sites, and counts and scores them in all samples of a family.
process JOINT_SCAN {
    tag { formatTag(task, meta.id) }
    label 'scan'
    label 'streams'
    errorStrategy { getErrorStrategy(task, "Family ${meta.id}", meta.sources) }

    input:
    tuple val(meta), val(shard), path(profile),
        path(reads, stageAs: 'reads?/*'),
        path(index, stageAs: 'index?/*'),
        path(model, stageAs: 'model/*')
    tuple path(fasta, stageAs: 'fasta/*'), path(fasta_fai, stageAs: 'fasta/*'), path(fasta_gzi, stageAs: 'fasta/*')
    val code_digest

    output:
    tuple val(meta), path("${shard}.scored.parquet"), emit: scored

    script:
    def args = task.ext.args ?: ''
    """
    ${task.ext.prelude ?: ''}
    ${writeSamplesheet(meta, reads, index)}
    smalti-mosaic joint-scan samples.csv \\
        ${formatOption('--fasta', fasta)} \\
        ${formatOption('--model', model)} \\
        --profile ${profile} \\
        --shard ${shard}/${meta.shard_count} \\
        --device cpu \\
        --threads ${task.cpus} \\
        ${meta.options ?: ''} ${args} \\
        --out ${shard}.scored.parquet
    """

    stub:
    """
    touch ${shard}.scored.parquet
    """
}
