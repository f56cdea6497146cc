include { getErrorStrategy } from '../utils/errors'
include { formatOption ; quote } from '../utils/shell'

// Validates the parameters and the sheets, and writes the execution plan. The stub does the same, since
// every other task depends on the plan.
process PLAN {
    label 'light'
    label 'launch'
    errorStrategy { getErrorStrategy(task, 'The launch', meta.sources) }

    input:
    tuple val(meta),
        path(samplesheet, stageAs: 'samplesheet/*'),
        path(cohort_sheet, stageAs: 'cohort_sheet/*'),
        path(label_sheet, stageAs: 'label_sheet/*'),
        path(pedigree, stageAs: 'pedigree/*')
    val code_digest

    output:
    tuple val(meta), path('plan.json'), emit: plan

    script:
    def args = task.ext.args ?: ''
    """
    printf %s ${quote(meta.context_json)} | smalti-pipeline plan \\
        ${formatOption('--input', samplesheet)} \\
        ${formatOption('--cohorts', cohort_sheet)} \\
        ${formatOption('--labels', label_sheet)} \\
        ${formatOption('--pedigree', pedigree)} \\
        ${args} \\
        > plan.json
    """

    stub:
    """
    printf %s ${quote(meta.context_json)} | smalti-pipeline plan \\
        ${formatOption('--input', samplesheet)} \\
        ${formatOption('--cohorts', cohort_sheet)} \\
        ${formatOption('--labels', label_sheet)} \\
        ${formatOption('--pedigree', pedigree)} \\
        > plan.json
    """
}
