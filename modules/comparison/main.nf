include { computeCodeDigest } from '../utils/digest'
include { COMPARE } from './compare'
include { SPECIFIC } from './specific'

// Compares the rate models of each pair of cohorts, and of each pair of groups.
workflow COMPARE_MODELS {
    take:
    cohort_models // [name, model, sort key]
    group_models // [name, model, sort key]

    main:
    codeDigest = computeCodeDigest('rates')
    COMPARE(pairModels(cohort_models, 'rates').mix(pairModels(group_models, 'groups')), codeDigest)

    cohortComparisons = COMPARE.out.comparison
        .filter { meta, _table -> meta.publish_prefix.startsWith('rates/') }
        .map { meta, table -> [prefix: meta.publish_prefix, table: table] }
        .toSortedList { left, right -> left.prefix <=> right.prefix }
        .filter { comparisons -> comparisons }
        .map { comparisons -> [[id: 'specific_shifts', publish_prefix: 'rates/specific_shifts'], comparisons.collect { comparison -> comparison.table }] }
    SPECIFIC(cohortComparisons, codeDigest)

    report_files = COMPARE.out.comparison.mix(SPECIFIC.out.tsv)

    emit:
    report_files // [meta, file]
}

// Returns each pair once, with the lower sort key first.
def pairModels(models, outputDirectory) {
    models
        .combine(models)
        .filter { _nameA, _modelA, sortKeyA, _nameB, _modelB, sortKeyB -> sortKeyA < sortKeyB }
        .map { nameA, modelA, _sortKeyA, nameB, modelB, _sortKeyB ->
            def meta = [id: nameA + ' vs ' + nameB, name_a: nameA, name_b: nameB, publish_prefix: "${outputDirectory}/${nameA}_vs_${nameB}".toString()]
            [meta, modelA, modelB]
        }
}
