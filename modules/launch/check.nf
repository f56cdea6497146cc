include { getErrorStrategy } from '../utils/errors'
include { linkFiles ; quote } from '../utils/shell'

// Checks all rows' files against the reference. `meta.input_paths` gives each of `input_files` the path by
// which the command lines in `meta.rows_json` refer to it.
process CHECK {
    label 'reads'
    label 'launch'
    label 'streams'
    errorStrategy { getErrorStrategy(task, 'The launch', meta.sources) }

    input:
    tuple val(meta), path(input_files, stageAs: 'staged/?/*')
    val code_digest

    output:
    tuple val(meta), val(true), emit: passed

    script:
    def args = task.ext.args ?: ''
    """
    ${task.ext.prelude ?: ''}
    ${linkFiles(input_files, meta.input_paths)}
    printf %s ${quote(meta.rows_json)} | smalti-pipeline check ${args}
    """

    stub:
    """
    true
    """
}
