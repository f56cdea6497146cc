include { getErrorStrategy } from '../utils/errors'
include { getPublishedPath } from '../utils/publishing'
include { writeCsv } from '../utils/shell'

// Collects all samples' PASS calls. `meta.individuals` is a table of sample and individual.
process TABLE {
    label 'tables'
    errorStrategy { getErrorStrategy(task, 'The table of all calls', meta.sources) }
    publishDir params.outdir, mode: 'copy', overwrite: true, saveAs: { name -> getPublishedPath(meta, name) }

    input:
    tuple val(meta), path(calls, stageAs: '?.vcf.gz')
    val code_digest

    output:
    tuple val(meta), path('out.tsv'), emit: tsv

    script:
    def args = task.ext.args ?: ''
    """
    ${writeCsv(meta.individuals, 'samples.csv')}
    smalti-mosaic table ${calls} --samples samples.csv ${args} --out out.tsv
    """

    stub:
    """
    touch out.tsv
    """
}
