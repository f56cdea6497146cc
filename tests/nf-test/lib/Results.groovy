import groovy.json.JsonSlurper
import java.util.zip.GZIPInputStream

// Readers of the pipeline's output files.
class Results {

    // Returns a VCF's records by "chrom:pos", each with filter, info and the first sample's FORMAT fields.
    static Map readRecords(vcfPath) {
        def lines = new GZIPInputStream(new File(vcfPath.toString()).newInputStream()).readLines()
        def columnNames = 'chrom pos id ref alt qual filter info format sample'.tokenize()
        lines.findAll { line -> !line.startsWith('#') }.collectEntries { line ->
            def fields = zipToMap(columnNames, line.split('\t'))
            def sampleFields = zipToMap(fields.format.split(':'), fields.sample.split(':'))
            [fields.chrom + ':' + fields.pos, [filter: fields.filter, info: fields.info.tokenize(';')] + sampleFields]
        }
    }

    static Map readPassCalls(vcfPath) {
        readRecords(vcfPath).findAll { site, record -> record.filter == 'PASS' }
    }

    static Map readTrueMosaics(truthPath) {
        readRecords(truthPath).findAll { site, record -> 'CLASS=mosaic' in record.info }
    }

    static List readTsv(tsvPath) {
        def rows = new File(tsvPath.toString()).readLines().collect { line -> line.split('\t', -1) as List }
        rows.tail().collect { fields -> zipToMap(rows.head(), fields) }
    }

    static List readParquet(parquetPath) {
        def script = 'import json, sys, pyarrow.parquet as pq; print(json.dumps(pq.read_table(sys.argv[1]).to_pylist()).replace("NaN", "null"))'
        new JsonSlurper().parseText(['python3', '-c', script, parquetPath.toString()].execute().text)
    }

    // Returns a model's posterior mean rates by "context>alt".
    static Map readRates(modelPath) {
        readParquet(modelPath).collectEntries { edge -> [edge.context + '>' + edge.alt, edge.p_mean as double] }
    }

    private static Map zipToMap(keys, values) {
        [keys, values].transpose().collectEntries()
    }
}
