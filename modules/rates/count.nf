include { afterFault ; link ; tagFor } from '../jobs'

process COUNT {
    tag { tagFor(task, id) }
    label 'scan'
    label 'streams'
    errorStrategy { afterFault(task, "Cohort ${id}") }

    input:
    tuple val(id), val(shard), val(shards), val(job), path(staged, stageAs: 'staged/?/*', arity: '0..*')

    output:
    tuple val(id), val(shards), path("${shard}.part.parquet")

    script:
    """
    ${link(job, staged)}
    smalti-rates count ${job.args} --shard ${shard}/${shards} --threads ${task.cpus} --out ${shard}.part.parquet
    """
}
