include { getErrorStrategy } from '../utils/errors'
include { formatLabelledOption ; formatOption ; formatTag } from '../utils/shell'

// Chooses the number of shards for a cohort's count.
process PLAN_COUNT {
    tag { formatTag(task, meta.id) }
    label 'light'
    label 'streams'
    errorStrategy { getErrorStrategy(task, "Cohort ${meta.id}", meta.sources) }

    input:
    tuple val(meta),
        path(vcf, stageAs: 'vcf?/*'), path(vcf_index, stageAs: 'vcf?/*'),
        path(ancestral, stageAs: 'ancestral?/*'), path(ancestral_fai, stageAs: 'ancestral?/*'), path(ancestral_gzi, stageAs: 'ancestral?/*'),
        path(regions, stageAs: 'regions/*'),
        path(exclude, stageAs: 'exclude?/*'),
        path(covariate, stageAs: 'covariate?/*'),
        path(samples, stageAs: 'samples/*')
    tuple path(fasta, stageAs: 'fasta/*'), path(fasta_fai, stageAs: 'fasta/*'), path(fasta_gzi, stageAs: 'fasta/*')
    val code_digest

    output:
    tuple val(meta), path('shard_count.txt'), emit: shard_count

    script:
    def args = task.ext.args ?: ''
    """
    ${task.ext.prelude ?: ''}
    smalti-rates count \\
        ${formatOption('--vcf', vcf, meta.urls?.vcf)} \\
        ${formatOption('--fasta', fasta)} \\
        ${formatOption('--ancestral', ancestral)} \\
        ${formatOption('--regions', regions)} \\
        ${formatOption('--exclude', exclude)} \\
        ${formatLabelledOption('--covariate', meta.labels?.covariate, covariate)} \\
        ${formatOption('--samples', samples)} \\
        ${meta.options ?: ''} ${args} \\
        --plan > shard_count.txt
    """

    stub:
    """
    echo 2 > shard_count.txt
    """
}
