include { getErrorStrategy } from '../utils/errors'
include { getPublishedPath } from '../utils/publishing'
include { formatTag } from '../utils/shell'

// Merges the shards of a count or of a fit. `table_type` is counts or model.
process GATHER {
    tag { formatTag(task, meta.id) }
    label 'tables'
    errorStrategy { getErrorStrategy(task, "Cohort ${meta.id}", meta.sources) }
    publishDir params.outdir, mode: 'copy', overwrite: true, saveAs: { name -> getPublishedPath(meta, name) }

    input:
    tuple val(meta), path(shards, stageAs: 'shard?.parquet')
    val table_type
    val code_digest

    output:
    tuple val(meta), path("out.${table_type}.parquet"), emit: table

    script:
    def args = task.ext.args ?: ''
    """
    smalti-rates gather ${shards} ${args} --out out.${table_type}.parquet
    """

    stub:
    """
    touch out.${table_type}.parquet
    """
}
