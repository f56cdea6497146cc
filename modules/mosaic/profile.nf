include { getErrorStrategy } from '../utils/errors'
include { formatArguments ; formatOption ; formatTag } from '../utils/shell'

// Estimates a sample's depth and sex, and plans its shards.
process PROFILE {
    tag { formatTag(task, meta.id) }
    label 'reads'
    label 'streams'
    errorStrategy { getErrorStrategy(task, "Sample ${meta.id}", meta.sources) }

    input:
    tuple val(meta),
        path(reads, stageAs: 'reads/*'), path(reads_index, stageAs: 'reads/*'),
        path(index, stageAs: 'index/*'),
        path(regions, stageAs: 'regions/*'),
        path(hotspots, stageAs: 'hotspots/*'),
        path(candidates, stageAs: 'candidates/*'), path(candidates_index, stageAs: 'candidates/*')
    tuple path(fasta, stageAs: 'fasta/*'), path(fasta_fai, stageAs: 'fasta/*'), path(fasta_gzi, stageAs: 'fasta/*')
    val code_digest

    output:
    tuple val(meta), path('profile.parquet'), emit: profile
    tuple val(meta), path('shard_count.txt'), emit: shard_count

    script:
    def args = task.ext.args ?: ''
    """
    ${task.ext.prelude ?: ''}
    smalti-mosaic profile ${formatArguments(reads, meta.urls?.reads)} \\
        ${formatOption('--index', index, meta.urls?.index)} \\
        ${formatOption('--fasta', fasta)} \\
        ${formatOption('--regions', regions)} \\
        ${formatOption('--hotspots', hotspots)} \\
        ${formatOption('--candidates', candidates, meta.urls?.candidates)} \\
        ${meta.options ?: ''} ${args} \\
        --out profile.parquet > shard_count.txt
    """

    stub:
    """
    touch profile.parquet
    echo 2 > shard_count.txt
    """
}
