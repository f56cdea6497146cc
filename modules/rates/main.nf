include { computeCodeDigest } from '../utils/digest'
include { buildInputs } from '../utils/inputs'
include { groupCompleteShards ; listShards } from '../utils/shards'
include { COUNT } from './count'
include { FIT } from './fit'
include { GATHER as GATHER_COUNTS ; GATHER as GATHER_MODEL } from './gather'
include { MATCH } from './match'
include { PLAN_COUNT } from './plan_count'

// Counts each cohort's mutations and fits its rate model.
workflow MODEL_RATES {
    take:
    cohorts // rows, from LAUNCH
    reference // value: [fasta, fai, gzi]

    main:
    codeDigest = computeCodeDigest('rates')
    cohortsById = cohorts.map { row -> [row.id, row] }

    PLAN_COUNT(cohorts.map { row -> buildCountInputs([id: row.id], row, []) }, reference, codeDigest)
    countInputs = PLAN_COUNT.out.shard_count
        .map { meta, shardCountFile -> [meta.id, shardCountFile.text] }
        .join(cohortsById)
        .flatMap { id, plannedShardCount, row ->
            def shards = listShards(row.shard_count ?: plannedShardCount)
            shards.collect { shard -> buildCountInputs([id: id, shard_count: shards.size()], row, [shard]) }
        }
    COUNT(countInputs, reference, codeDigest)

    // A cohort with a `match` publishes only its matched counts.
    countShards = groupCompleteShards(COUNT.out.counts)
        .join(cohortsById)
        .map { id, shards, row -> [row.matched_cohorts ? [id: id] : buildPublishingMeta(id), shards] }
    GATHER_COUNTS(countShards, 'counts', codeDigest)
    MATCH(buildMatchInputs(GATHER_COUNTS.out.table.map { meta, table -> [meta.id, table] }.join(cohortsById)), codeDigest)
    finalCounts = GATHER_COUNTS.out.table.filter { meta, _table -> meta.publish_prefix }.mix(MATCH.out.counts)

    fitInputs = finalCounts
        .map { meta, counts -> [meta.id, counts] }
        .join(cohortsById)
        .flatMap { id, counts, row ->
            row.mutation_types.collect { types -> buildInputs([id: id, shard_count: row.mutation_types.size()], row.steps.fit, [types, counts], []) }
        }
    FIT(fitInputs, codeDigest)
    GATHER_MODEL(groupCompleteShards(FIT.out.model).map { id, shards -> [buildPublishingMeta(id), shards] }, 'model', codeDigest)

    models = GATHER_MODEL.out.table.map { meta, model -> [meta.id, model] }.join(cohortsById).map { id, model, row -> [id, model, row.index] }
    report_files = finalCounts.mix(GATHER_MODEL.out.table)

    emit:
    models // [cohort, model, index in the sheet]
    report_files // [meta, file]
}

def buildPublishingMeta(id) {
    [id: id, publish_prefix: 'rates/' + id]
}

def buildCountInputs(meta, row, leadingInputs) {
    buildInputs(meta, row.steps.count, leadingInputs, ['vcf', 'vcf_index', 'ancestral', 'ancestral_fai', 'ancestral_gzi', 'regions', 'exclude', 'covariate', 'samples'])
}

// Pairs each cohort's counts with those of the cohorts that have the same `match`, once all are complete.
def buildMatchInputs(countedCohorts) {
    countedCohorts
        .filter { _id, _counts, row -> row.matched_cohorts }
        .map { _id, counts, row -> [groupKey(row.tags.match, row.matched_cohorts.size() + 1), row + [counts: counts]] }
        .groupTuple()
        .flatMap { _match, rows ->
            rows.collect { row ->
                def otherCounts = rows.findAll { other -> other.id != row.id }.toSorted { other -> other.id }.collect { other -> other.counts }
                buildInputs(buildPublishingMeta(row.id), row.steps.match, [row.counts, otherCounts], [])
            }
        }
}
