include { computeCodeDigest } from '../utils/digest'
include { checkExistence ; describeFiles ; getReferenceInputNames } from '../utils/inputs'
include { CHECK } from './check'
include { checkContainer } from './container'
include { DEMO_DATA } from './demo_data'
include { getDemoDefaults } from './parameters'
include { PLAN } from './plan'
include { resolveRows } from './resolve'

// Turns the parameters into the rows of every sheet, which bin/smalti/pipeline/plan.py describes. No row is
// emitted until all have passed the early checks.
workflow LAUNCH {
    take:
    parameters // the map of the parameters that are set

    main:
    if (!getSheets(parameters) && !parameters.demo?.toBoolean()) {
        error('Specify a sheet with --input, --cohorts or --labels, or try -profile test. --help lists the parameters.')
    }
    checkContainer(parameters)
    codeDigest = computeCodeDigest('all')
    runParameters = getSheets(parameters)
        ? channel.value(parameters)
        : DEMO_DATA([id: 'demo'], codeDigest).map { _meta, directory -> addDemoParameters(parameters, directory) }

    PLAN(runParameters.map { values -> buildPlanInputs(values) }, codeDigest)
    plannedRows = PLAN.out.plan.map { _meta, planFile ->
        def plan = new groovy.json.JsonSlurperClassic().parseText(planFile.text)
        plan.warnings.each { warning -> log.warn(warning) }
        resolveRows(plan, parameters.stream?.tokenize(', ') ?: [])
    }
    CHECK(plannedRows.map { allRows -> buildCheckInputs(allRows) }, codeDigest)
    rows = CHECK.out.passed.combine(plannedRows.map { allRows -> [allRows] }).flatMap { _meta, _passed, allRows -> allRows }

    samples = rows.filter { row -> row.type == 'sample' }
    cohorts = rows.filter { row -> row.type == 'cohort' }
    labelled_samples = rows.filter { row -> row.type == 'labelled' }
    reference = rows.first().map { row -> getReferenceInputNames().collect { name -> row.steps.check.files[name] ?: [] } }

    emit:
    samples // rows
    cohorts // rows
    labelled_samples // rows
    reference // value: [fasta, fai, gzi]
}

def getSheets(parameters) {
    parameters.subMap(['input', 'cohorts', 'labels'])
}

def addDemoParameters(parameters, demoDirectory) {
    def fileNames = [input: 'samples.csv', cohorts: 'cohorts.csv', fasta: 'ref.fa']
    getDemoDefaults() + parameters + fileNames.collectEntries { name, fileName -> [name, demoDirectory.resolve(fileName).toUriString()] }
}

def buildPlanInputs(parameters) {
    def sheets = (getSheets(parameters) + parameters.subMap(['pedigree'])).collectEntries { name, location ->
        def sheet = file(location, glob: false)
        if (!checkExistence(sheet)) {
            error("--${name}: no such file: ${location}")
        }
        [name, sheet]
    }
    def context = [
        parameters: parameters,
        sheet_directories: sheets.collectEntries { name, sheet -> [name, sheet.parent.toUriString()] },
        launch_directory: workflow.launchDir.toString(),
        home_directory: workflow.homeDir.toString(),
    ]
    def filesByInput = [samplesheet: 'input', cohort_sheet: 'cohorts', label_sheet: 'labels', pedigree: 'pedigree'].collectEntries { inputName, name ->
        [inputName, sheets.subMap([name]).values().toList()]
    }
    [[id: 'launch', context_json: groovy.json.JsonOutput.toJson(context)] + describeFiles(filesByInput)] + filesByInput.values()
}

// On a shared file system staging is a link, but in the cloud it would download every row's data to one task.
// There, a row whose reads or VCFs cannot be streamed is checked by its own first task.
def buildCheckInputs(rows) {
    def checkedRows = rows.findAll { row ->
        workflow.workDir.scheme == 'file' || !row.check.files.keySet().any { path -> path =~ /(?i)\.(bam|cram|bcf|vcf(\.b?gz)?)$/ }
    }
    def rowRecords = checkedRows.collect { row ->
        row.subMap(['type', 'origin', 'labels', 'sheet_name', 'line_numbers']) + [command_line: row.check.command_line]
    }
    def filesByPath = checkedRows.collectEntries { row -> row.check.files }
    def inputFiles = filesByPath.values().toList()
    def meta = [id: 'launch', rows_json: groovy.json.JsonOutput.toJson(rowRecords), input_paths: filesByPath.keySet().toList()]
    // A path under inputs/ is the original one, so error messages only need that prefix removed.
    [meta + describeFiles([inputs: inputFiles]) + [sources: [inputs: ['']]], inputFiles]
}
