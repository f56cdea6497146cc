include { computeCodeDigest } from '../utils/digest'
include { groupByTag ; mergeReadSteps } from '../utils/groups'
include { buildInputs } from '../utils/inputs'
include { groupCompleteShards ; listShards } from '../utils/shards'
include { JOINT_GENOTYPE } from './genotype'
include { JOINT_PROFILE } from './profile'
include { JOINT_SCAN } from './scan'

// Calls the samples of each family together. An individual with several tissues counts as a family.
workflow CALL_FAMILIES {
    take:
    samples // rows, from LAUNCH
    samples_with_priors // the same rows, once their cohort's model is fitted
    reference // value: [fasta, fai, gzi]

    main:
    codeDigest = computeCodeDigest('mosaic')
    families = groupByTag(samples, 'family')

    profileInputs = families.map { id, rows ->
        def fileInputNames = ['regions', 'hotspots', 'candidates', 'candidates_index']
        buildFamilyInputs([id: id, pedigree: rows.first().family.pedigree], rows, 'joint-profile', [], fileInputNames)
    }
    JOINT_PROFILE(profileInputs, reference, codeDigest)
    profiles = JOINT_PROFILE.out.profile.map { meta, profile -> [meta.id, profile] }

    scanInputs = JOINT_PROFILE.out.shard_count
        .map { meta, shardCountFile -> [meta.id, listShards(shardCountFile.text)] }
        .join(profiles)
        .join(families)
        .flatMap { id, shards, profile, rows ->
            shards.collect { shard -> buildFamilyInputs([id: id, shard_count: shards.size()], rows, 'joint-scan', [shard, profile], ['model']) }
        }
    JOINT_SCAN(scanInputs, reference, codeDigest)

    // Without its prior, a sample has no results, and neither has its family.
    familiesWithPriors = groupByTag(samples_with_priors, 'family').filter { _id, rows -> rows.size() == rows.first().group_sizes.family }
    genotypeInputs = groupCompleteShards(JOINT_SCAN.out.scored)
        .join(profiles)
        .join(familiesWithPriors)
        .map { id, scored, profile, rows ->
            def fileInputNames = ['rates', 'population', 'population_index', 'repeats', 'segdups', 'genes', 'normals', 'normals_index']
            buildFamilyInputs([id: id, publish_prefix: 'families/' + id], rows, 'joint-genotype', [scored, profile], fileInputNames)
        }
    JOINT_GENOTYPE(genotypeInputs, reference, computeCodeDigest('plots'))

    calls = JOINT_GENOTYPE.out.vcf.map { meta, vcf -> [meta.id, vcf] }.join(families).map { _id, vcf, rows -> [vcf, rows] }
    report_files = JOINT_GENOTYPE.out.summary.mix(JOINT_GENOTYPE.out.tsv, JOINT_GENOTYPE.out.pileups)

    emit:
    calls // [vcf, rows]
    report_files // [meta, file]
}

// Returns `buildInputs` of the first row's step, with every row's reads before `fileInputNames`.
def buildFamilyInputs(meta, rows, stepName, leadingInputs, fileInputNames) {
    def step = rows.first().steps[stepName]
    def readStep = mergeReadSteps(rows)
    buildInputs(
        meta + [samples: rows.collect { row -> row.family.sample_fields }],
        step + [files: step.files + readStep.files, urls: step.urls + readStep.urls],
        leadingInputs,
        ['reads', 'index'] + fileInputNames,
    )
}
