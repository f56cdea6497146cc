// Shell fragments for process scripts. Every value that comes from a user is quoted.

def quote(text) {
    "'" + text.toString().replace("'", "'\\''") + "'"
}

// Returns an input's values in the user's order. `urls` has one entry per value: a URL that the task
// streams, or null for the next of `stagedFiles`.
def listValues(stagedFiles, urls) {
    def fileList = [stagedFiles].flatten()
    def fileIterator = fileList.iterator()
    urls ? urls.collect { url -> url == null ? fileIterator.next() : url } : fileList
}

// Formats an input as positional arguments.
def formatArguments(stagedFiles, urls = null) {
    listValues(stagedFiles, urls).collect { value -> quote(value) }.join(' ')
}

// Formats an input as one `flag=value` per value, and so as nothing if the input is empty.
def formatOption(flag, stagedFiles, urls = null) {
    listValues(stagedFiles, urls).collect { value -> "${flag}=${quote(value)}" }.join(' ')
}

// Formats an input as one `flag=label=file` per file.
def formatLabelledOption(flag, labels, stagedFiles) {
    formatOption(flag, [labels ?: [], [stagedFiles].flatten()].transpose().collect { label, path -> "${label}=${path}" })
}

// Returns a command that writes `rows`, each a list of fields, as CSV.
def writeCsv(rows, fileName) {
    def lines = rows.collect { fields -> fields.collect { field -> '"' + field.replace('"', '""') + '"' }.join(',') }
    "printf '%s\\n' ${lines.collect { line -> quote(line) }.join(' ')} > ${fileName}"
}

// Returns a command that writes samples.csv: the fields of each of `meta.samples`, with its reads and their index.
def writeSamplesheet(meta, reads, index) {
    def rows = [meta.samples, listValues(reads, meta.urls?.reads), listValues(index, meta.urls?.index)]
        .transpose()
        .collect { fields, readsPath, indexPath -> new TreeMap(fields) + [reads: readsPath.toString(), index: indexPath.toString()] }
    writeCsv([rows.first().keySet().toList()] + rows.collect { fields -> fields.values().toList() }, 'samples.csv')
}

// Returns commands that link each of `stagedFiles` at the corresponding path of `linkPaths`, since
// `stageAs` cannot build a directory tree.
def linkFiles(stagedFiles, linkPaths) {
    def directories = linkPaths.collect { path -> path.substring(0, path.lastIndexOf('/')) }.toSet().toSorted()
    def mkdirCommands = directories.collect { directory -> "mkdir -p ${quote(directory)}" }
    def linkCommands = [[stagedFiles].flatten(), linkPaths].transpose().collect { source, path -> "ln -s \"\$PWD\"/${quote(source)} ${quote(path)}" }
    (mkdirCommands + linkCommands).join('\n    ')
}

// A cohort's model is staged as out.model.parquet, and a VCF's header records the name of its --rates.
def linkRates(meta, rates) {
    meta.rates_name ? linkFiles(rates, ['cohort/' + meta.rates_name]) : ''
}

def formatRatesOption(meta, rates) {
    formatOption('--rates', meta.rates_name ? 'cohort/' + meta.rates_name : rates)
}

// Returns a command that moves named/NAME.* to out.*, for commands that record the name of their --out.
def renameOutputs(name) {
    "for path in named/*; do mv \"\$path\" out\"\${path#named/${quote(name)}}\"; done"
}

// A scheduler puts the tag in the job name, where an unbalanced quote makes sbatch fail.
def formatTag(task, name) {
    task.executor == 'local' ? name : name.replaceAll(/['"\\#`$]/, '_')
}
