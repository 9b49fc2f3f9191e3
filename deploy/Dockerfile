# From the repository's root:
#   docker build -f deploy/Dockerfile -t driftgate:cpu .
#   docker build -f deploy/Dockerfile -t driftgate:cuda --target cuda .
FROM python:3.12-slim AS base
RUN useradd --uid 10001 --create-home driftgate && install -d -o 10001 /models
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1 OMP_NUM_THREADS=1 DRIFTGATE_MODELS=/models
WORKDIR /home/driftgate
ENTRYPOINT ["driftgate"]
CMD ["--help"]

# PyTorch's default Linux wheel brings its own CUDA libraries, so the host needs only the driver and container toolkit.
FROM base AS cuda
# Without a usable GPU this image fails at its start, and does not fall back to the CPU.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility DRIFTGATE_DEVICE=cuda
RUN --mount=target=/source pip install "/source[notify,pcap]"
USER 10001

# The same wheel runs on a CPU. For an image some gigabytes smaller, give the index of PyTorch's CPU wheels.
FROM base AS cpu
ARG TORCH_INDEX=
ENV DRIFTGATE_DEVICE=cpu
RUN --mount=target=/source pip install ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch && pip install "/source[notify,pcap]"
USER 10001
