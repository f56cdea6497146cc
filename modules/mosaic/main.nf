include { computeCodeDigest } from '../utils/digest'
include { buildInputs } from '../utils/inputs'
include { groupCompleteShards ; listShards } from '../utils/shards'
include { GENOTYPE } from './genotype'
include { PROFILE } from './profile'
include { SCAN } from './scan'
include { SCORE } from './score'

// Calls each sample's mosaic variants.
workflow CALL_MOSAICS {
    take:
    samples // rows, from LAUNCH
    reference // value: [fasta, fai, gzi]
    cohort_models // [cohort, model, index], for the samples whose prior is a cohort of this run

    main:
    codeDigest = computeCodeDigest('mosaic')
    samplesById = samples.map { row -> [row.id, row] }

    profileInputs = samples.map { row ->
        buildInputs([id: row.id], row.steps.profile, [], ['reads', 'reads_index', 'index', 'regions', 'hotspots', 'candidates', 'candidates_index'])
    }
    PROFILE(profileInputs, reference, codeDigest)
    profiles = PROFILE.out.profile.map { meta, profile -> [meta.id, profile] }

    scanInputs = PROFILE.out.shard_count
        .map { meta, shardCountFile -> [meta.id, listShards(shardCountFile.text)] }
        .join(profiles)
        .join(samplesById)
        .flatMap { id, shards, profile, row ->
            shards.collect { shard ->
                buildInputs([id: id, shard_count: shards.size()], row.steps.scan, [shard, profile], ['reads', 'reads_index', 'index', 'model'])
            }
        }
    SCAN(scanInputs, reference, codeDigest)

    scoreInputs = SCAN.out.sites
        .map { meta, sites -> [meta.id, meta.subMap(['id', 'shard_count']), sites] }
        .combine(samplesById, by: 0)
        .map { _id, meta, sites, row -> buildInputs(meta, row.steps.score, [sites], ['model']) }
    SCORE(scoreInputs, codeDigest)

    samples_with_priors = addCohortPriors(samples, cohort_models)
    samplesWithPriors = samples_with_priors.map { row -> [row.id, row] }
    genotypeInputs = groupCompleteShards(SCORE.out.scored)
        .join(profiles)
        .join(samplesWithPriors)
        .map { _id, scored, profile, row -> buildGenotypeInputs(row, scored, profile) }
    GENOTYPE(genotypeInputs, reference, computeCodeDigest('plots'))

    calls = GENOTYPE.out.vcf
        .join(GENOTYPE.out.callable_regions)
        .join(GENOTYPE.out.qc)
        .map { meta, vcf, callableRegions, qc -> [meta.id, [vcf: vcf, callable_regions: callableRegions, qc: qc]] }
        .join(samplesWithPriors)
        .map { _id, callFiles, row -> row + callFiles }
    predictions = GENOTYPE.out.predictions.map { meta, table -> [meta.id, table] }.join(samplesById).map { _id, table, row -> [row.index, table] }
    report_files = GENOTYPE.out.qc.mix(GENOTYPE.out.multiqc, GENOTYPE.out.pileups, GENOTYPE.out.targets)

    emit:
    calls // rows, with vcf, callable_regions and qc
    predictions // [index, table], if the model is a DeepMosaic checkpoint
    samples_with_priors // rows, whose steps have any cohort's model
    report_files // [meta, file]
}

// Adds a cohort's model to the steps of the samples that use it as their prior. Only those wait for it.
def addCohortPriors(samples, cohortModels) {
    samples
        .filter { row -> row.prior_cohort }
        .map { row -> [row.prior_cohort, row] }
        .combine(cohortModels, by: 0)
        .map { cohort, row, model, _index ->
            def updatedSteps = row.steps.subMap(['genotype', 'spectrum', 'joint-genotype']).collectEntries { name, step ->
                [name, step + [files: step.files + [rates: [model]], rates_name: cohort + '.model.parquet']]
            }
            row + [steps: row.steps + updatedSteps]
        }
        .mix(samples.filter { row -> !row.prior_cohort })
}

def buildGenotypeInputs(row, scored, profile) {
    def genotype = row.steps.genotype
    def pileups = row.steps.pileups
    buildInputs(
        [id: row.id, publish_prefix: 'mosaic/' + row.id, pileups_options: pileups.options],
        genotype + [files: genotype.files + pileups.files, urls: genotype.urls + pileups.urls],
        [scored, profile],
        ['reads', 'reads_index', 'index', 'rates', 'population', 'population_index', 'repeats', 'segdups', 'genes', 'normals', 'normals_index'],
    )
}
