include { getErrorStrategy } from '../utils/errors'
include { getPublishedPath } from '../utils/publishing'
include { formatOption ; formatTag ; quote ; renameOutputs ; writeCsv } from '../utils/shell'

// Computes the spectrum, rate model and burden of a sample or a group. `meta.individuals` is a table of
// sample and individual.
process SPECTRUM {
    tag { formatTag(task, meta.id) }
    label 'tables'
    errorStrategy { getErrorStrategy(task, "The spectrum of ${meta.id}", meta.sources) }
    publishDir params.outdir, mode: 'copy', overwrite: true, saveAs: { name -> getPublishedPath(meta, name) }

    input:
    tuple val(meta),
        path(calls, stageAs: 'calls?/*'), path(callable_regions, stageAs: 'calls?/*'), path(qc, stageAs: 'calls?/*'),
        path(rates, stageAs: 'rates/*'),
        path(regions, stageAs: 'regions/*'),
        path(features, stageAs: 'features/*')
    tuple path(fasta, stageAs: 'fasta/*'), path(fasta_fai, stageAs: 'fasta/*'), path(fasta_gzi, stageAs: 'fasta/*')
    val code_digest

    output:
    tuple val(meta), path('out.spectrum.json'), emit: summary
    tuple val(meta), path('out.SBS96.tsv'), emit: sbs96
    tuple val(meta), path('out.counts.parquet'), emit: counts, optional: true
    tuple val(meta), path('out.model.parquet'), emit: model, optional: true
    tuple val(meta), path('out.germline.parquet'), emit: germline_comparison, optional: true
    tuple val(meta), path('out.enrichment.tsv'), emit: enrichment, optional: true

    script:
    def args = task.ext.args ?: ''
    """
    ${writeCsv(meta.individuals, 'samples.csv')}
    smalti-mosaic spectrum ${calls} \\
        ${formatOption('--fasta', fasta)} \\
        ${formatOption('--rates', rates)} \\
        ${formatOption('--regions', regions)} \\
        ${formatOption('--features', features)} \\
        --samples samples.csv \\
        ${meta.options ?: ''} ${args} \\
        --out named/${quote(meta.id)}
    ${renameOutputs(meta.id)}
    """

    stub:
    """
    touch out.{spectrum.json,SBS96.tsv,counts.parquet,model.parquet,germline.parquet}
    """
}
