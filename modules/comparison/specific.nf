include { getErrorStrategy } from '../utils/errors'
include { getPublishedPath } from '../utils/publishing'

// Lists the rate shifts that distinguish one cohort from all others.
process SPECIFIC {
    label 'tables'
    errorStrategy { getErrorStrategy(task, 'The list of specific shifts', meta.sources) }
    publishDir params.outdir, mode: 'copy', overwrite: true, saveAs: { name -> getPublishedPath(meta, name) }

    input:
    tuple val(meta), path(comparisons, stageAs: '?.comparison.parquet')
    val code_digest

    output:
    tuple val(meta), path('out.tsv'), emit: tsv

    script:
    def args = task.ext.args ?: ''
    """
    smalti-rates specific ${comparisons} ${args} --out out.tsv
    """

    stub:
    """
    touch out.tsv
    """
}
