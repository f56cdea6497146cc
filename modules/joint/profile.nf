include { getErrorStrategy } from '../utils/errors'
include { formatOption ; formatTag ; writeCsv ; writeSamplesheet } from '../utils/shell'

// Profiles a family's samples, checks their relationships, and plans the shards. `meta.pedigree` has the rows of
// its PED file, if any.
process JOINT_PROFILE {
    tag { formatTag(task, meta.id) }
    label 'reads'
    label 'streams'
    errorStrategy { getErrorStrategy(task, "Family ${meta.id}", meta.sources) }

    input:
    tuple val(meta),
        path(reads, stageAs: 'reads?/*'),
        path(index, stageAs: 'index?/*'),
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
    ${writeSamplesheet(meta, reads, index)}
    ${meta.pedigree ? writeCsv(meta.pedigree, 'pedigree.csv') : ''}
    smalti-mosaic joint-profile samples.csv ${meta.pedigree ? '--pedigree pedigree.csv' : ''} \\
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
