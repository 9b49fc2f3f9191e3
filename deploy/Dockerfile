# From the repository's root:
#   docker build -f deploy/Dockerfile -t driftgate:cpu .
#   docker build -f deploy/Dockerfile -t driftgate:cuda --target cuda .
ARG BASE=python:3.12-slim

# Java runs the local Kafka of `up`, and setpriv, from util-linux, ends its parts with it.
FROM ${BASE} AS java
RUN mkdir -p /usr/share/man/man1 && apt-get update -qq \
    && apt-get install -y -qq --no-install-recommends default-jre-headless util-linux && rm -rf /var/lib/apt/lists/*

FROM java AS kafka
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends maven
COPY deploy/kafka/pom.xml /kafka/
RUN mvn -q -B -f /kafka/pom.xml dependency:copy-dependencies -DincludeScope=runtime -DoutputDirectory=jars

FROM java AS base
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1 OMP_NUM_THREADS=1
# PyTorch's default Linux wheel brings its own CUDA libraries, and also runs on a CPU. For a `cpu` image that is some
# gigabytes smaller, give the index of its CPU wheels.
ARG TORCH_INDEX=
RUN pip install ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch
COPY --from=kafka /kafka/jars /usr/local/share/driftgate/jars
# Copied, and not mounted: buildah would take a cached layer although the mounted source had changed.
COPY . /usr/src/driftgate
RUN pip install "/usr/src/driftgate[notify,pcap]"
# Commands look for ./models, and do without if it is empty.
RUN useradd --uid 10001 --create-home driftgate && install -d -o 10001 /models /data && ln -s /models /home/driftgate/
USER 10001
WORKDIR /home/driftgate
ENTRYPOINT ["driftgate"]
CMD ["--help"]

# The host needs only the driver and the container toolkit. Without a usable GPU, it does not fall back to the CPU.
FROM base AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility DRIFTGATE_DEVICE=cuda

FROM base AS cpu
ENV DRIFTGATE_DEVICE=cpu
