# From the repository's root:
#   docker build --file cluster/Dockerfile --tag kleor .
# For GPUs, add --build-arg EXTRAS=tensorflow,s3,cuda12 and a BASE with Python and the CUDA runtime.
# For Apptainer: apptainer build kleor.sif docker-daemon:kleor:latest
ARG BASE=python:3.14-slim
FROM ${BASE}

ARG EXTRAS=tensorflow,s3
COPY pyproject.toml README.md requirements.lock /src/
COPY kleor_dist /src/kleor_dist
# The lock file leaves out the GPU extras, whose Dask-CUDA pins a Dask of its own.
RUN case "${EXTRAS}" in *cuda*) lock=/dev/null ;; *) lock=/src/requirements.lock ;; esac \
    && python3 -m venv /opt/kleor \
    && /opt/kleor/bin/pip install --no-cache-dir --constraint "${lock}" "/src[${EXTRAS}]"

RUN useradd --create-home --uid 10001 kleor
USER 10001
ENV PATH=/opt/kleor/bin:${PATH}
CMD ["kleor", "--help"]
