// Scatter and gather.

// Returns 1 to `shardCount`, which may be the text that a command printed.
def listShards(shardCount) {
    (1..shardCount.toString().trim().toInteger()).toList()
}

// Groups [meta, file] into [id, files] as soon as a row has all its shards. A row with a failed shard is
// never emitted.
def groupCompleteShards(shardFiles) {
    shardFiles
        .map { meta, shardFile -> [groupKey(meta.id, meta.shard_count), shardFile] }
        .groupTuple(sort: true)
        .map { key, groupedFiles -> [key.getGroupTarget(), groupedFiles] }
}
