// The parameters, as nextflow_schema.json describes them.

def readParameterGroups() {
    new groovy.json.JsonSlurper().parseText(projectDir.resolve('nextflow_schema.json').text)['$defs']
}

// The jobs, by the parameter that names their sheet. `groups` are keys of the schema's groups.
def getJobs() {
    [
        input: [title: 'Calling mosaic variants', rowType: 'sample', groups: ['call', 'spectrum', 'recount']],
        cohorts: [title: 'Fitting mutation-rate models', rowType: 'cohort', groups: ['count', 'fit']],
        labels: [title: 'Training a network', rowType: 'labelled', groups: ['train']],
    ]
}

// The simulated genome is too short to estimate the rates of contexts longer than five bases.
def getDemoDefaults() {
    [k: '5']
}

// Returns the default of each parameter that is not set, as text, for the jobs that have one of `rowTypes`.
def readDefaults(parameters, rowTypes) {
    def groupKeys = getJobs().values().findAll { job -> rowTypes.contains(job.rowType) }.collectMany { job -> job.groups }
    def defaults = readParameterGroups().subMap(groupKeys).values().collectEntries { group ->
        group['properties'].findAll { _name, definition -> definition.containsKey('default') }.collectEntries { name, definition ->
            [name, definition['default'].toString()]
        }
    }
    def isDemo = !parameters.subMap(getJobs().keySet())
    (isDemo ? defaults + getDemoDefaults() : defaults).findAll { name, _value -> !parameters.containsKey(name) }.sort()
}

def formatGroup(group) {
    def lines = group['properties'].findAll { _name, definition -> !definition.hidden }.collect { name, definition ->
        def choices = definition['enum'] ? " One of ${definition['enum'].join(', ')}." : ''
        def defaultValue = definition['default'] ? " [${definition['default']}]" : ''
        "  ${"--${name}".padRight(19)} ${definition.description}${choices}${defaultValue}"
    }
    (["${group.title}. ${group.description}"] + lines).join('\n')
}

def formatHelp() {
    def groups = readParameterGroups()
    def jobGroupKeys = getJobs().values().collectMany { job -> job.groups }
    def generalSections = groups.findAll { key, _group -> !jobGroupKeys.contains(key) }.collect { _key, group -> formatGroup(group) }
    def jobSections = getJobs().collect { sheetName, job ->
        def heading = "${job.title}: --${sheetName} SHEET"
        def columns = groups.inputs['properties'][sheetName].help_text
        (["${heading}\n${'=' * heading.size()}\n${columns}"] + job.groups.collect { key -> formatGroup(groups[key]) }).join('\n\n')
    }
    def usage = [
        "Smalti ${workflow.manifest.version}: ${workflow.manifest.description}",
        '',
        '  nextflow run . --input samples.csv   --fasta ref.fa --outdir results    call mosaic variants',
        '  nextflow run . --cohorts cohorts.csv --fasta ref.fa --outdir results    fit mutation-rate models',
        '  nextflow run . --labels labels.csv   --fasta ref.fa --outdir results    train a network',
        '  nextflow run . -profile test                                            run on simulated data',
    ]
    ([usage.join('\n')] + generalSections + jobSections).join('\n\n')
}

// Returns the parameters that are set, as text, by their names in the schema.
def normalizeParameters(rawParameters) {
    def knownNames = readParameterGroups().values().collectMany { group -> group['properties'].keySet() }
    rejectRepeatedParameters()
    def parameters = [:]
    def unusedNames = []
    rawParameters.findAll { _rawName, value -> value != null && value != '' }.each { rawName, value ->
        def name = toSnakeCase(rawName)
        if (!knownNames.contains(name)) {
            rejectIfMisspelled(rawName, knownNames)
            unusedNames.add(name)
        }
        // The config files read the pipeline's own parameters under one spelling only.
        else if (name != rawName && rawParameters.containsKey(name)) {
            error("Write --${rawName} as --${name}.")
        }
        else {
            parameters.put(name, value instanceof List ? value.collect { item -> item.toString() } : value.toString())
        }
    }
    def reportedNames = unusedNames.unique().findAll { name -> !name.startsWith('config_profile_') }
    if (reportedNames) {
        log.warn("These parameters are not used: ${reportedNames.join(', ')}")
    }
    parameters.sort()
}

// Nextflow keeps only the last value of a repeated parameter.
def rejectRepeatedParameters() {
    def unquotedLine = workflow.commandLine.replaceAll(/(?<=\s)'[^']*'/, 'quoted')
    def names = unquotedLine.findAll(/(?<=\s--)[\w-]+/).collect { flag -> toSnakeCase(flag) }
    def repeatedName = names.find { name -> names.count(name) > 1 }
    if (repeatedName) {
        error("--${repeatedName} is specified twice. Separate several files with commas, or specify a quoted glob.")
    }
}

// Nextflow passes --slab-sd on as `slabSd`.
def toSnakeCase(name) {
    name.replaceAll(/([a-z])([A-Z])/, '$1_$2').replace('-', '_').toLowerCase()
}

// An institutional config sets parameters of its own, so an unknown name is an error only if it is on the
// command line, or resembles a known name of about the same length.
def rejectIfMisspelled(rawName, knownNames) {
    def name = toSnakeCase(rawName)
    def suggestion = knownNames.closest(name).find()
    def isOnCommandLine = workflow.commandLine.findAll(/(?<=\s--)[\w-]+/).any { flag -> toSnakeCase(flag) == name }
    if (isOnCommandLine || (suggestion && (suggestion.size() - name.size()).abs() <= 1)) {
        error("Unknown parameter --${rawName}. ${suggestion ? "Did you mean --${suggestion}?" : '--help lists the parameters.'}")
    }
}
