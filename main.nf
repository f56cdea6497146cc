#!/usr/bin/env nextflow

include { ANALYSE_CALLS } from './modules/analysis'
include { COMPARE_MODELS } from './modules/comparison'
include { CALL_FAMILIES } from './modules/joint'
include { LAUNCH } from './modules/launch'
include { formatHelp ; normalizeParameters } from './modules/launch/parameters'
include { CALL_MOSAICS } from './modules/mosaic'
include { MODEL_RATES } from './modules/rates'
include { REPORT_RUN } from './modules/report'
include { TRAIN_NETWORK } from './modules/training'

workflow {
    parameters = normalizeParameters(params)
    if (parameters.help?.toBoolean()) {
        println(formatHelp())
    }
    else {
        LAUNCH(parameters)
        MODEL_RATES(LAUNCH.out.cohorts, LAUNCH.out.reference)
        CALL_MOSAICS(LAUNCH.out.samples, LAUNCH.out.reference, MODEL_RATES.out.models)
        CALL_FAMILIES(LAUNCH.out.samples, CALL_MOSAICS.out.samples_with_priors, LAUNCH.out.reference)
        ANALYSE_CALLS(CALL_MOSAICS.out.calls, CALL_MOSAICS.out.predictions, CALL_FAMILIES.out.calls, LAUNCH.out.reference)
        COMPARE_MODELS(MODEL_RATES.out.models, ANALYSE_CALLS.out.group_models)
        TRAIN_NETWORK(LAUNCH.out.labelled_samples, LAUNCH.out.reference)

        rows = LAUNCH.out.samples.mix(LAUNCH.out.cohorts, LAUNCH.out.labelled_samples)
        completedRows = CALL_MOSAICS.out.calls.map { row -> ['sample', row.id] }.mix(
            MODEL_RATES.out.models.map { id, _model, _index -> ['cohort', id] },
            TRAIN_NETWORK.out.encoded_ids.map { id -> ['labelled', id] },
        )
        reportFiles = CALL_MOSAICS.out.report_files.mix(
            CALL_FAMILIES.out.report_files,
            ANALYSE_CALLS.out.report_files,
            MODEL_RATES.out.report_files,
            COMPARE_MODELS.out.report_files,
            TRAIN_NETWORK.out.report_files,
        )
        REPORT_RUN(parameters, rows, completedRows, reportFiles)
    }
}
