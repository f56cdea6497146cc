include { computeCodeDigest } from '../utils/digest'
include { groupByTag ; mergeReadSteps } from '../utils/groups'
include { buildInputs } from '../utils/inputs'
include { RECOUNT } from './recount'
include { SPECTRUM as GROUP_SPECTRUM ; SPECTRUM as SAMPLE_SPECTRUM } from './spectrum'
include { TABLE ; TABLE as JOINT_TABLE } from './table'

// Derives the tables of all calls, the spectra, and each individual's genotypes across tissues.
workflow ANALYSE_CALLS {
    take:
    calls // rows with their call files, from CALL_MOSAICS
    predictions // [index, table], from CALL_MOSAICS
    family_calls // [vcf, rows], from CALL_FAMILIES
    reference // value: [fasta, fai, gzi]

    main:
    codeDigest = computeCodeDigest('mosaic')

    tableInputs = calls
        .toSortedList { left, right -> left.index <=> right.index }
        .filter { rows -> rows }
        .map { rows -> [[id: 'calls', publish_prefix: 'calls', individuals: listIndividuals(rows)], rows.collect { row -> row.vcf }] }
    TABLE(tableInputs, codeDigest)

    jointTableInputs = family_calls
        .toSortedList { left, right -> left.last().first().index <=> right.last().first().index }
        .filter { families -> families }
        .map { families ->
            def individuals = listIndividuals(families.collectMany { _vcf, rows -> rows })
            [[id: 'joint_calls', publish_prefix: 'joint_calls', individuals: individuals], families.collect { vcf, _rows -> vcf }]
        }
    JOINT_TABLE(jointTableInputs, codeDigest)

    predictions
        .toSortedList { left, right -> left.first() <=> right.first() }
        .flatMap { indexedTables -> indexedTables.collect { _index, table -> table } }
        .collectFile(name: 'final_predictions.txt', keepHeader: true, sort: false)
        // storeDir would create its directory at launch, even for a run that fails the early checks.
        .subscribe { table -> table.copyTo(file("${params.outdir}/mosaic").resolve(table.name)) }

    SAMPLE_SPECTRUM(calls.map { row -> buildSpectrumInputs(row.id, 'spectra', [row]) }, reference, codeDigest)
    GROUP_SPECTRUM(groupByTag(calls, 'group').map { id, rows -> buildSpectrumInputs(id, 'groups', rows) }, reference, codeDigest)
    RECOUNT(groupByTag(calls, 'individual').map { id, rows -> buildRecountInputs(id, rows) }, reference, codeDigest)

    group_models = GROUP_SPECTRUM.out.model.map { meta, model -> [meta.id, model, meta.id] }
    report_files = TABLE.out.tsv.mix(RECOUNT.out.tsv, RECOUNT.out.summary, mixSpectrumOutputs(SAMPLE_SPECTRUM.out), mixSpectrumOutputs(GROUP_SPECTRUM.out))

    emit:
    group_models // [group, model, sort key], for each group that has calls
    report_files // [meta, file]
}

def mixSpectrumOutputs(outputs) {
    outputs.summary.mix(outputs.sbs96, outputs.counts, outputs.model, outputs.germline_comparison, outputs.enrichment)
}

def listIndividuals(rows) {
    [['sample', 'individual']] + rows.collect { row -> [row.id, row.tags.individual ?: ''] }
}

// A group is analysed with the options of its first sample.
def buildSpectrumInputs(id, outputDirectory, rows) {
    def meta = [id: id, publish_prefix: outputDirectory + '/' + id, individuals: listIndividuals(rows)]
    def sortedRows = rows.toSorted { row -> row.id }
    def callFiles = ['vcf', 'callable_regions', 'qc'].collect { name -> sortedRows.collect { row -> row[name] } }
    buildInputs(meta, rows.first().steps.spectrum, callFiles, ['rates', 'regions', 'features'])
}

def buildRecountInputs(id, rows) {
    def step = [options: rows.collect { row -> row.steps.recount.options }.join(' ')] + mergeReadSteps(rows)
    def meta = [id: id, publish_prefix: 'individuals/' + id, sample_ids: rows.collect { row -> row.id }]
    buildInputs(meta, step, [rows.collect { row -> row.vcf }], ['reads', 'index'])
}
