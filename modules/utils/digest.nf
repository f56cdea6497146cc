// -resume hashes only the launchers in bin/, so each process takes a digest of the Python package.

// The subpackages that a group of commands never imports, so that editing them reruns none of its tasks.
def getUnusedPackages(commandGroup) {
    [
        all: [],
        rates: ['features', 'models', 'calling', 'simulate', 'mosaic', 'training', 'report', 'pipeline'],
        mosaic: ['report', 'pipeline'],
        plots: ['pipeline'],
    ][commandGroup]
}

def computeCodeDigest(commandGroup) {
    def packageRoot = projectDir.resolve('bin/smalti')
    def unusedPackages = getUnusedPackages(commandGroup)
    def relativePaths = []
    packageRoot.eachFileRecurse { path -> relativePaths.add(packageRoot.relativize(path).toString()) }
    relativePaths
        .findAll { path -> !path.contains('__pycache__') && !unusedPackages.contains(path.tokenize('/').first()) }
        .findAll { path -> packageRoot.resolve(path).isFile() }
        .toSorted()
        .collect { path -> path + packageRoot.resolve(path).bytes.sha256() }
        .join()
        .sha256()
}
