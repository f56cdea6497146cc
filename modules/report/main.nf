include { readDefaults } from '../launch/parameters'
include { computeCodeDigest } from '../utils/digest'
include { readFailures } from '../utils/errors'
include { getPublishedPath } from '../utils/publishing'
include { REPORT } from './report'

// Renders the report, and logs the error of each row that has no results.
workflow REPORT_RUN {
    take:
    parameters // the map of the parameters that are set
    rows // from LAUNCH
    completed_rows // [type, id] of each row that has its results
    report_files // [meta, file]

    main:
    run = rows
        .map { row -> [[row.type, row.id], row] }
        .join(completed_rows.map { key -> [key, true] }, remainder: true)
        .map { _key, row, isComplete -> row + [has_failed: !isComplete] }
        .toSortedList { left, right -> left.index <=> right.index }
        .filter { allRows -> allRows }
        .map { allRows -> [allRows] }
        .combine(report_files.toList().map { outputs -> [outputs] })
        .map { allRows, outputs -> [describeRun(parameters, allRows), outputs] }
        .first()

    REPORT(run.map { description, outputs -> buildReportInputs(description, outputs) }, computeCodeDigest('plots'))
    run.combine(REPORT.out.html).subscribe { description, _outputs, _meta, _html ->
        description.failures.each { name, message -> log.error("${name} has no results: ${message}") }
    }
}

def buildReportInputs(description, outputs) {
    def filesByPath = outputs.collectEntries { meta, output -> [getPublishedPath(meta, output.name), output] }.sort()
    def runJson = removeUrlCredentials(groovy.json.JsonOutput.toJson(description))
    def parametersJson = removeUrlCredentials(groovy.json.JsonOutput.toJson(description.parameters + description.defaults))
    def meta = [id: 'report', run_json: runJson, parameters_json: parametersJson, result_paths: filesByPath.keySet().toList()]
    [meta, filesByPath.values().toList()]
}

// A URL's user info and a signed URL's query are credentials, and results are shared.
def removeUrlCredentials(json) {
    json.replaceAll(/(:\/\/)[^\s"\/?]*@/, '$1').replaceAll(/(:\/\/[^\s"?]*)\?[^\s"\\]*/, '$1')
}

// Returns the content of run.json.
def describeRun(parameters, rows) {
    def messages = readFailures()
    def rowFailures = rows
        .findAll { row -> row.has_failed }
        .collectEntries { row -> [row.id, messages.remove(formatSubject(row)) ?: describeMissingDependency(row)] }
    def container = workflow.containerEngine ? [Container: parameters.container ?: parameters.default_container] : [:]
    [
        samples: rows.findAll { row -> row.type == 'sample' }.collect { row -> row.id },
        cohorts: rows.findAll { row -> row.type == 'cohort' }.collect { row -> row.id },
        training: rows.any { row -> row.type == 'labelled' },
        failures: rowFailures + messages,
        parameters: parameters,
        defaults: readDefaults(parameters, rows.collect { row -> row.type }),
        versions: [Nextflow: workflow.nextflow.version.toString()] + container,
    ]
}

// Returns the subject that the row's processes pass to getErrorStrategy.
def formatSubject(row) {
    [sample: 'Sample', cohort: 'Cohort', labelled: 'Labelled sample'][row.type] + ' ' + row.id
}

// Explains why a row has no results although none of its own tasks failed.
def describeMissingDependency(row) {
    def requiredCohorts = row.matched_cohorts ?: [row.prior_cohort].findAll()
    requiredCohorts ? "it requires ${requiredCohorts.join(' and ')}, which did not finish" : 'the run ended before it finished'
}
