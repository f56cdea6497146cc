include { getErrorStrategy } from '../utils/errors'
include { getPublishedPath } from '../utils/publishing'
include { formatTag ; quote } from '../utils/shell'

// Compares the rate models of `meta.name_a` and `meta.name_b`.
process COMPARE {
    tag { formatTag(task, meta.id) }
    label 'tables'
    errorStrategy { getErrorStrategy(task, "The comparison of ${meta.name_a} with ${meta.name_b}", meta.sources) }
    publishDir params.outdir, mode: 'copy', overwrite: true, saveAs: { name -> getPublishedPath(meta, name) }

    input:
    tuple val(meta), path(model_a, stageAs: 'a.model.parquet'), path(model_b, stageAs: 'b.model.parquet')
    val code_digest

    output:
    tuple val(meta), path('out.comparison.parquet'), emit: comparison

    script:
    def args = task.ext.args ?: ''
    """
    smalti-rates compare ${model_a} ${model_b} \\
        --name-a=${quote(meta.name_a)} \\
        --name-b=${quote(meta.name_b)} \\
        ${args} \\
        --out out.comparison.parquet
    """

    stub:
    """
    touch out.comparison.parquet
    """
}
