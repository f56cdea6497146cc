// Rows that are processed together.

// Returns [value, rows in sheet order] for each value of a tag. A row that never arrives is omitted.
def groupByTag(rows, tagName) {
    rows
        .filter { row -> row.tags[tagName] }
        .map { row -> [groupKey(row.tags[tagName], row.group_sizes[tagName]), row] }
        .groupTuple(remainder: true)
        .map { key, taggedRows -> [key.getGroupTarget(), taggedRows.toSorted { row -> row.index }] }
}

// Each sample contributes one file of reads and one index. An empty index lets htslib find that of a URL.
def mergeReadSteps(rows) {
    def readSteps = rows.collect { row -> row.steps.pileups }
    def indexFiles = readSteps.collect { readStep -> readStep.urls.index ? [] : readStep.files.index ?: readStep.files.reads_index ?: [] }
    [
        files: readSteps.first().files.subMap(['fasta']) + [
            reads: readSteps.collectMany { readStep -> readStep.files.reads ?: [] },
            index: indexFiles.collectMany { paths -> paths },
        ],
        urls: [
            reads: readSteps.collect { readStep -> readStep.urls.reads?.first() },
            index: [readSteps, indexFiles].transpose().collect { readStep, paths -> paths ? null : readStep.urls.index?.first() ?: '' },
        ],
    ]
}
