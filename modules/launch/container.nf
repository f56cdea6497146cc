// Checks of the container parameters.

def checkContainer(parameters) {
    def isCloud = workflow.workDir.scheme != 'file'
    def needsImage = workflow.containerEngine || isCloud
    // The default image is in the launching machine's own store, from which no other node can pull.
    def isLocalExecutor = (nextflow.Global.config.process?.executor ?: 'local') == 'local'
    if (needsImage && !parameters.container && !(parameters.default_container && isLocalExecutor)) {
        error('This profile requires --container: the image that `make image` builds, as a URI or a .sif that every node can read.')
    }
    parameters.subMap(['container', 'gpu_container']).each { name, image ->
        if (!needsImage) {
            log.warn("--${name} is not used, since no container profile, such as docker or apptainer, is active.")
        }
        else if (isCloud && image.startsWith('localhost/')) {
            error("--${name}: cloud nodes cannot pull ${image}; push it to a registry.")
        }
        // Nextflow would interpret a missing file as an image name, and try to pull it.
        else if (image.endsWith('.sif') && !image.contains('://') && !file(image, glob: false).exists()) {
            error("--${name}: no such file: ${image}")
        }
    }
}
