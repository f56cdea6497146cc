include { getErrorStrategy } from '../utils/errors'
include { getPublishedPath } from '../utils/publishing'
include { formatTag } from '../utils/shell'

// Downsamples a cohort's counts to match those of other cohorts.
process MATCH {
    tag { formatTag(task, meta.id) }
    label 'tables'
    errorStrategy { getErrorStrategy(task, "Cohort ${meta.id}", meta.sources) }
    publishDir params.outdir, mode: 'copy', overwrite: true, saveAs: { name -> getPublishedPath(meta, name) }

    input:
    tuple val(meta), path(counts, stageAs: 'unmatched/out.counts.parquet'), path(other_counts, stageAs: 'other?.counts.parquet')
    val code_digest

    output:
    tuple val(meta), path('out.counts.parquet'), emit: counts

    script:
    def args = task.ext.args ?: ''
    """
    smalti-rates match ${counts} ${other_counts} ${meta.options ?: ''} ${args} --out-dir matched
    mv matched/out.counts.parquet .
    """

    stub:
    """
    touch out.counts.parquet
    """
}
