include { computeCodeDigest } from '../utils/digest'
include { buildInputs } from '../utils/inputs'
include { EXAMPLES } from './examples'
include { TRAIN } from './train'

// Trains and evaluates a network on labelled samples.
workflow TRAIN_NETWORK {
    take:
    labelled_samples // rows, from LAUNCH
    reference // value: [fasta, fai, gzi]

    main:
    codeDigest = computeCodeDigest('mosaic')

    exampleInputs = labelled_samples.map { row ->
        buildInputs([id: row.id, sheet_rows: row.labels], row.steps.examples, [], ['reads', 'reads_index', 'index', 'regions', 'init'])
    }
    EXAMPLES(exampleInputs, reference, codeDigest)

    // No network is trained if a sample failed, since it would be mistaken for the requested one.
    trainInputs = EXAMPLES.out.examples
        .map { meta, examples -> [meta.id, examples] }
        .join(labelled_samples.map { row -> [row.id, row] }, remainder: true)
        .map { _id, examples, row -> row + [examples: examples] }
        .toSortedList { left, right -> left.id <=> right.id }
        .filter { rows -> rows && rows.every { row -> row.examples != null } }
        .map { rows -> buildInputs([id: 'model', publish_prefix: 'model/'], rows.first().steps.train, [rows.collect { row -> row.examples }], ['init']) }
    TRAIN(trainInputs, codeDigest)

    encoded_ids = EXAMPLES.out.examples.map { meta, _examples -> meta.id }
    report_files = TRAIN.out.metrics.transpose()

    emit:
    encoded_ids // the samples that EXAMPLES completed
    report_files // [meta, file]
}
