include { isRetryable } from '../utils/errors'

// Simulates the data set of -profile test.
process DEMO_DATA {
    label 'light'
    errorStrategy { isRetryable(task) ? 'retry' : 'terminate' }
    publishDir params.outdir, mode: 'copy', overwrite: true

    input:
    val meta
    val code_digest

    output:
    tuple val(meta), path('demo'), emit: directory

    script:
    def args = task.ext.args ?: ''
    """
    smalti-mosaic demo-data ${args} --out demo
    """

    stub:
    """
    mkdir demo
    touch demo/{ref.fa,blood.bam,skin.bam,north.vcf.gz,south.vcf.gz}
    printf '%s\\n' sample,reads,individual blood,blood.bam,donor skin,skin.bam,donor > demo/samples.csv
    printf '%s\\n' cohort,vcf north,north.vcf.gz south,south.vcf.gz > demo/cohorts.csv
    """
}
