// Resolves the files that the execution plan names. bin/smalti/pipeline/file_inputs.py describes a file input,
// and ../utils/inputs.nf the resolved step.

include { checkExistence } from '../utils/inputs'
include { quote } from '../utils/shell'

// Returns the plan's rows with resolved steps, and with `check` for the early checks.
def resolveRows(plan, streamedSchemes) {
    // Most inputs are shared by every step of every row, and a remote lookup is slow.
    def cache = [:]
    plan.rows.collect { row ->
        def inputsByStep = row.steps.collectEntries { name, step ->
            [name, step.file_inputs.collect { input -> resolveCachedInput(input, streamedSchemes, cache) }]
        }
        def steps = row.steps.collectEntries { name, step -> [name, buildStep(step.arguments, inputsByStep[name])] }
        row + [steps: steps, check: buildCheck(row.steps.check.arguments, inputsByStep.check)]
    }
}

def resolveCachedInput(input, streamedSchemes, cache) {
    def key = [input.name, input.locations]
    cache.put(key, cache.get(key) ?: resolveInput(input, streamedSchemes))
    input + [matches: cache.get(key)]
}

// Returns an input's matches, each [url: ...], [literal: ...] or [path: ..., indexes: ...]. A streamed URL is
// left for the task to open, with its own credentials.
def resolveInput(input, streamedSchemes) {
    def firstLocation = input.locations.first()
    def isStreamed = input.is_streamable && streamedSchemes.contains(firstLocation.tokenize(':+').first())
    if (isStreamed && !(input.is_repeatable && isGlob(firstLocation))) {
        return [[url: firstLocation]]
    }
    def paths = input.locations.findResult { location -> findFiles(location, input.is_repeatable) ?: null }
    if (!paths && input.accepts_literal && !input.value.contains('/')) {
        return [[literal: input.value]]
    }
    if (!paths) {
        error("${input.origin}: no such file: ${firstLocation}")
    }
    // A glob such as chr*.vcf.gz* also matches the indexes.
    def indexSuffixes = input.index_suffixes.values().flatten()
    def dataPaths = paths.findAll { path -> !indexSuffixes.contains('.' + path.extension) } ?: paths
    dataPaths.collect { path -> isStreamed ? [url: path.toUriString()] : [path: path, indexes: findIndexes(path, input.index_suffixes)] }
}

def findFiles(location, acceptsGlob) {
    def literalPath = file(location, glob: false)
    if (checkExistence(literalPath)) {
        return literalPath.isDirectory() ? [] : [literalPath]
    }
    acceptsGlob && isGlob(location) ? files(location).toSorted { path -> path.toUriString() } : []
}

def isGlob(location) {
    !location.startsWith('http') && location.find(/[*?\[{]/)
}

// Returns the indexes that exist in the directory of `path`, by index name.
def findIndexes(path, suffixesByIndex) {
    suffixesByIndex
        .collectEntries { indexName, suffixes ->
            def candidates = suffixes.collectMany { suffix -> [path.name, path.baseName].collect { stem -> path.resolveSibling(stem + suffix) } }
            [indexName, candidates.find { candidate -> checkExistence(candidate) }]
        }
        .findAll { _indexName, indexPath -> indexPath != null }
}

def buildStep(arguments, inputs) {
    def filesByInput = [:]
    def urlsByInput = [:]
    def labelsByInput = [:]
    inputs.groupBy { input -> input.name }.each { name, sameOptionInputs ->
        def matches = sameOptionInputs.collectMany { input -> input.matches.collect { match -> match + [label: input.label] } }
        // `stageAs` pairs files with their indexes by position, so those with the most indexes go first.
        matches.findAll { match -> match.containsKey('path') }.unique(false) { match -> [match.path, match.label] }.toSorted { match -> -match.indexes.size() }.each { match ->
            filesByInput.get(name, []).add(match.path)
            if (match.label) {
                labelsByInput.get(name, []).add(match.label)
            }
            match.indexes.each { indexName, indexPath -> filesByInput.get(name + '_' + indexName, []).add(indexPath) }
        }
        def urls = matches.findResults { match -> match.url }
        if (urls) {
            urlsByInput.put(name, urls + (filesByInput[name] ?: []).collect { _path -> null })
        }
    }
    def literalOptions = inputs.collectMany { input -> input.matches.findResults { match -> match.literal ? quote(input.prefix + match.literal) : null } }
    [options: (literalOptions + arguments).join(' '), files: filesByInput, urls: urlsByInput, labels: labelsByInput]
}

// CHECK sees each file under inputs/ at its full path, so that the names of different rows cannot collide.
def buildCheck(arguments, inputs) {
    def fileArguments = inputs.collectMany { input ->
        input.matches.collect { match -> quote(input.prefix + (match.url ?: match.literal ?: getCheckPath(match.path))) }
    }
    def paths = inputs
        .collectMany { input -> input.matches.findAll { match -> match.containsKey('path') } }
        .collectMany { match -> [match.path] + match.indexes.values().toList() }
    [command_line: (fileArguments + arguments).join(' '), files: paths.collectEntries { path -> [getCheckPath(path), path] }]
}

def getCheckPath(path) {
    'inputs/' + path.toUriString().replaceFirst('^file:', '').replaceFirst('://', '/').replaceFirst('^/+', '')
}
