// Nextflow does not escape every character when it copies a task's outputs, so tasks write out.*, and
// users' names are applied on publishing: `meta.publish_prefix` replaces "out".
//
// Processes publish with `overwrite`, since after -resume the existing file may come from other parameters.

// Returns the path under --outdir, or null for a file that is not published.
def getPublishedPath(meta, fileName) {
    meta.publish_prefix ? meta.publish_prefix + fileName.replaceFirst('^out', '') : null
}
