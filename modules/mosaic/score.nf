include { getErrorStrategy } from '../utils/errors'
include { formatOption ; formatTag } from '../utils/shell'

// Scores one shard's sites with the network.
process SCORE {
    tag { formatTag(task, meta.id) }
    label 'inference'
    label 'gpu'
    errorStrategy { getErrorStrategy(task, "Sample ${meta.id}", meta.sources) }

    input:
    tuple val(meta), path(sites), path(model, stageAs: 'model/*')
    val code_digest

    output:
    tuple val(meta), path('*.scored.parquet'), emit: scored

    script:
    def args = task.ext.args ?: ''
    """
    smalti-mosaic score ${sites} \\
        ${formatOption('--model', model)} \\
        --threads ${task.cpus} \\
        ${meta.options ?: ''} ${args} \\
        --out ${sites.simpleName}.scored.parquet
    """

    stub:
    """
    touch ${sites.simpleName}.scored.parquet
    """
}
