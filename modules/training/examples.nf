include { getErrorStrategy } from '../utils/errors'
include { formatOption ; formatTag ; writeCsv } from '../utils/shell'

// Encodes a labelled sample's sites. `meta.sheet_rows` holds its rows of the labels sheet.
process EXAMPLES {
    tag { formatTag(task, meta.id) }
    label 'scan'
    label 'streams'
    errorStrategy { getErrorStrategy(task, "Labelled sample ${meta.id}", meta.sources) }

    input:
    tuple val(meta),
        path(reads, stageAs: 'reads/*'), path(reads_index, stageAs: 'reads/*'),
        path(index, stageAs: 'index/*'),
        path(regions, stageAs: 'regions/*'),
        path(init, stageAs: 'init/*')
    tuple path(fasta, stageAs: 'fasta/*'), path(fasta_fai, stageAs: 'fasta/*'), path(fasta_gzi, stageAs: 'fasta/*')
    val code_digest

    output:
    tuple val(meta), path('examples.parquet'), emit: examples

    script:
    def args = task.ext.args ?: ''
    """
    ${task.ext.prelude ?: ''}
    ${writeCsv(meta.sheet_rows, 'labels.csv')}
    smalti-mosaic examples labels.csv \\
        ${formatOption('--reads', reads, meta.urls?.reads)} \\
        ${formatOption('--index', index, meta.urls?.index)} \\
        ${formatOption('--fasta', fasta)} \\
        ${formatOption('--regions', regions)} \\
        ${formatOption('--init', init)} \\
        --threads ${task.cpus} \\
        ${meta.options ?: ''} ${args} \\
        --out examples.parquet
    """

    stub:
    """
    touch examples.parquet
    """
}
