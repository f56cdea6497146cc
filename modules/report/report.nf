include { isRetryable } from '../utils/errors'
include { linkFiles ; quote } from '../utils/shell'

// Renders the report. `meta.result_paths` gives each of `results` its published path. `meta.run_json` and
// `meta.parameters_json` describe the run.
process REPORT {
    label 'report'
    errorStrategy { isRetryable(task) ? 'retry' : 'terminate' }
    publishDir params.outdir, mode: 'copy', overwrite: true

    input:
    tuple val(meta), path(results, stageAs: 'staged/?/*')
    val code_digest

    output:
    tuple val(meta), path('report.html'), emit: html
    tuple val(meta), path('run.json'), emit: run_json
    tuple val(meta), path('pipeline_info/params.json'), emit: parameters
    tuple val(meta), path('pipeline_info/software_mqc_versions.yml'), emit: versions

    script:
    def args = task.ext.args ?: ''
    """
    ${linkFiles(results, meta.result_paths.collect { path -> 'results/' + path })}
    mkdir -p results pipeline_info
    printf '%s\\n' ${quote(meta.parameters_json)} > pipeline_info/params.json
    printf '%s\\n' ${quote(meta.run_json)} | tee run.json > results/run.json
    smalti-mosaic report results --threads ${task.cpus} ${args} --versions pipeline_info/software_mqc_versions.yml --out report.html
    """

    stub:
    """
    printf '%s\\n' ${quote(meta.run_json)} > run.json
    mkdir pipeline_info
    printf '%s\\n' ${quote(meta.parameters_json)} > pipeline_info/params.json
    touch report.html pipeline_info/software_mqc_versions.yml
    """
}
