include { getErrorStrategy } from '../utils/errors'
include { formatOption } from '../utils/shell'

// Trains and evaluates a network.
process TRAIN {
    label 'training'
    label 'gpu'
    errorStrategy { getErrorStrategy(task, 'The training', meta.sources) }
    publishDir params.outdir, mode: 'copy', overwrite: true

    input:
    tuple val(meta), path(examples, stageAs: '?.examples.parquet'), path(init, stageAs: 'init/*')
    val code_digest

    output:
    tuple val(meta), path('model/*.safetensors'), emit: weights
    tuple val(meta), path('model/*.{tsv,json}'), emit: metrics
    tuple val(meta), path('model/epochs'), emit: checkpoints, optional: true

    script:
    def args = task.ext.args ?: ''
    """
    smalti-mosaic train ${examples} \\
        ${formatOption('--init', init)} \\
        --threads ${task.cpus} \\
        ${meta.options ?: ''} ${args} \\
        --out model
    """

    stub:
    """
    mkdir model
    touch model/{best.safetensors,history.tsv,evaluation.tsv}
    """
}
