// Error strategies, and the record of failures that the report shows.

// Whether a failure may be transient, and the task has had fewer than three attempts.
def isRetryable(task) {
    // Schedulers end a task that exceeds its memory or time with a signal.
    def signalStatuses = (130..145).toList()
    // 75 is Smalti's own status for a network failure (EX_TEMPFAIL), and 104 is a reset connection.
    def networkStatuses = [75, 104]
    // Google Batch reports a preempted or unresponsive VM as 50001 to 50006. Other executors report no status.
    def lostNodeStatuses = (50001..50006).toList() + [Integer.MAX_VALUE]
    task.attempt <= 2 && (signalStatuses + networkStatuses + lostNodeStatuses).contains(task.exitStatus)
}

// Returns the error strategy of a task whose failure must not stop other rows.
//   subject   what has failed, such as "Sample a"
//   sources   `meta.sources`; see inputs.nf
def getErrorStrategy(task, subject, sources) {
    if (isRetryable(task)) {
        return 'retry'
    }
    // A task that never started was rejected by its scheduler. Ignoring that would hide the error and hang the run.
    if (!task.exitStatus || !task.workDir.resolve('.command.begin').exists()) {
        return 'terminate'
    }
    // A failed task emits nothing, so its error message reaches the report through a file.
    def failureFile = getFailureDirectory().resolve(subject.toString().sha256())
    if (!failureFile.exists()) {
        def message = readErrorMessage(task, sources ?: [:])
        log.error("${subject} failed: ${message}")
        failureFile.parent.mkdirs()
        failureFile.text = "${subject}\n${message}"
    }
    'ignore'
}

def readErrorMessage(task, sources) {
    def stderrFile = task.workDir.resolve('.command.err')
    def lastLine = stderrFile.exists() ? stderrFile.readLines().reverse().find() : null
    lastLine?.startsWith('error: ')
        ? restoreSourcePaths(lastLine.minus('error: '), sources)
        : "exit status ${task.exitStatus} in ${task.workDir.toUriString()}${lastLine ? ': ' + lastLine : ''}"
}

// Replaces each staging directory, such as reads/ or vcf2/, with the directory that the file came from.
def restoreSourcePaths(message, sources) {
    message.replaceAll(/(?<=^| )([a-z_]+)(\d*)\//) { stagingDirectory, inputName, fileNumber ->
        def sourceDirectory = sources[inputName]?.getAt((fileNumber ?: '1').toInteger() - 1)
        sourceDirectory == null ? stagingDirectory : sourceDirectory + '/'
    }
}

def getFailureDirectory() {
    workflow.workDir.resolve("failures/${workflow.sessionId}-${workflow.runName}")
}

// Returns the error message of each subject that failed in this run.
def readFailures() {
    def messages = [:]
    if (getFailureDirectory().exists()) {
        getFailureDirectory().eachFile { failureFile -> messages.putAll([failureFile.readLines()].collectEntries()) }
    }
    messages.sort()
}
