// Builds a process's input tuple from a step of the execution plan.
//
// A step is the user's part of one command line:
//   options   the options that take no file, quoted for the shell
//   files     the files to stage, by process input name
//   urls      for each input with a URL that the task streams, the list that `listValues` takes
//   labels    for each input whose values are LABEL=FILE, the label of each of its files
//   rates_name  the published name of `rates`, if a task of this run made that file
//
// The `meta` of a task has the `id` of its row, the step's `options`, `urls`, `labels` and `rates_name`, and:
//   sources          the original directory of each staged file, by input name, for error messages
//   staged_bytes     the size of the user's staged files, for the `disk` directive
//   shard_count      in a sharded process, the number of tasks of the row
//   publish_prefix   in a process that publishes, see publishing.nf
// It holds nothing else of the row, so that -resume reruns only the tasks that take a changed option.
//
// An input `x` is staged in the directory x/, or in x1/, x2/ and so on if its option is repeatable, together
// with its indexes. An input that is not set, or that is streamed, is an empty list.
//
// Several modules include this one, so it includes none: the strict parser would define its imports twice.

// The inputs that processes take from the reference channel.
def getReferenceInputNames() {
    ['fasta', 'fasta_fai', 'fasta_gzi']
}

// Returns [meta, *leadingInputs, *files], where `fileInputNames` follows the order of the process's tuple.
def buildInputs(meta, step, leadingInputs, fileInputNames) {
    def undeclaredNames = step.files.keySet() + step.urls.keySet() - fileInputNames - getReferenceInputNames()
    if (undeclaredNames) {
        error("The process for ${meta.id} has no input for ${undeclaredNames.join(', ')}.")
    }
    def taskMeta = meta + step.subMap(['options', 'urls', 'labels', 'rates_name']) + describeFiles(step.files)
    [taskMeta] + leadingInputs + fileInputNames.collect { name -> step.files[name] ?: [] }
}

def describeFiles(filesByInput) {
    [
        sources: filesByInput.collectEntries { name, paths -> [name, paths.collect { path -> path.parent?.toUriString() }] },
        staged_bytes: filesByInput.values().collectMany { paths -> paths }.sum(0L) { path -> getFileSize(path) },
    ]
}

// Nextflow retries a failed HTTP download, but not a failed lookup, so the following functions do.

// To Nextflow an HTTP file is also missing while its server fails, so the server must confirm that answer.
def checkExistence(path) {
    isHttp(path) ? retryLookup(path, { -> path.exists() ? true : isConfirmedMissing(path) ? false : null }) : path.exists()
}

def getFileSize(path) {
    isHttp(path) ? retryLookup(path, { -> path.size() }) : path.size()
}

def isHttp(path) {
    path.toUriString().startsWith('http')
}

def isConfirmedMissing(path) {
    def connection = path.toUri().toURL().openConnection()
    def status = connection.responseCode
    connection.disconnect()
    // 408 is a timeout, and 429 a rate limit.
    status >= 400 && status < 500 && ![408, 429].contains(status)
}

// Calls `lookup` with exponential backoff until it neither throws an IOException nor returns null.
def retryLookup(path, lookup) {
    def maxAttempts = 10
    def firstDelayMilliseconds = 100
    def result = (0..<maxAttempts).findResult { attempt ->
        sleep(attempt ? firstDelayMilliseconds * (2 ** (attempt - 1)) : 0)
        try {
            return lookup.call()
        }
        catch (IOException _error) {
            return null
        }
    }
    if (result == null) {
        // Nextflow does not print the message of an error that crosses two modules.
        def message = "${path.toUriString().tokenize('?').first()}: network failure, in ${maxAttempts} attempts"
        log.error(message)
        error(message)
    }
    result
}
