# The image that tasks run in. Build it from the repository's root, with `make image` or `make image DEVICE=gpu`.
FROM docker.io/library/python:3.15-slim-bookworm

# Nextflow needs ps everywhere, and the AWS CLI on AWS Batch.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends awscli ca-certificates procps \
    && rm -rf /var/lib/apt/lists/*

# cpu takes PyTorch's CPU wheels; gpu takes its default ones, which bring CUDA and also run without a GPU.
ARG DEVICE=cpu
COPY containers/requirements.txt /opt/smalti/
# Behind a proxy that signs with its own certificate, add --secret id=certificates,src=BUNDLE.
RUN --mount=type=secret,id=certificates \
    if [ -s /run/secrets/certificates ]; then export SSL_CERT_FILE=/run/secrets/certificates PIP_CERT=/run/secrets/certificates; fi \
    && case "$DEVICE" in cpu) export UV_TORCH_BACKEND=cpu ;; gpu) ;; *) echo "DEVICE is cpu or gpu" >&2; exit 1 ;; esac \
    && python3 -m venv /tmp/uv && /tmp/uv/bin/pip install --quiet --no-cache-dir uv==0.14.1 \
    && python3 -m venv --without-pip /opt/venv \
    && /tmp/uv/bin/uv pip install --no-cache --compile-bytecode --python /opt/venv --requirements /opt/smalti/requirements.txt \
    && rm -rf /tmp/uv

# htslib loads libcurl when it opens a URL.
RUN apt-get update && apt-get install --yes --no-install-recommends libcurl4 && rm -rf /var/lib/apt/lists/*

# numba keys its cache on the processor, so kernels are built for a fixed one. x86-64-v3 is any server since 2015;
# specify `generic` for older ones and for Arm.
ARG PROCESSOR=x86-64-v3
ENV PATH=/opt/smalti/bin:/opt/venv/bin:$PATH \
    NUMBA_CACHE_DIR=/opt/smalti/kernels \
    NUMBA_CPU_NAME=$PROCESSOR \
    NUMBA_CPU_FEATURES="" \
    PYTHONNOUSERSITE=1

COPY bin /opt/smalti/bin
COPY tools/compile_kernels.sh /opt/smalti/
RUN bash /opt/smalti/compile_kernels.sh && python3 -m compileall -q /opt/smalti/bin && chmod -R a+rX /opt/smalti

CMD ["smalti-mosaic", "--help"]
