include { getErrorStrategy } from '../utils/errors'
include { formatTag ; quote } from '../utils/shell'

// Fits the context tree for some of a cohort's mutation types.
process FIT {
    tag { formatTag(task, meta.id) }
    label 'sampler'
    errorStrategy { getErrorStrategy(task, "Cohort ${meta.id}", meta.sources) }

    input:
    tuple val(meta), val(mutation_types), path(counts)
    val code_digest

    output:
    tuple val(meta), path('shard.model.parquet'), emit: model

    script:
    def args = task.ext.args ?: ''
    """
    smalti-rates fit ${counts} \\
        --types ${quote(mutation_types)} \\
        --threads ${task.cpus} \\
        ${meta.options ?: ''} ${args} \\
        --out shard.model.parquet
    """

    stub:
    """
    touch shard.model.parquet
    """
}
