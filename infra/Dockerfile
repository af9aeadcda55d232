# From the checkout's root:
#   docker build -f infra/Dockerfile --target worker -t platelog-worker .
#   docker build -f infra/Dockerfile --target serving --build-arg SERVING_TAG=2.20.0-gpu -t platelog-serving .
# For tuned heads, add --build-context heads="$PLATELOG_HEADS" to the second.
ARG SERVING_TAG=2.20.0

FROM apache/beam_python3.11_sdk:2.79.0 AS beam

FROM python:3.11-slim-bookworm AS platelog
WORKDIR /opt/platelog
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY infra/dataflow/requirements.txt dataflow.txt
COPY platelog platelog
RUN pip install --no-cache-dir --constraint requirements.lock --requirement dataflow.txt .
WORKDIR /tmp

# The shipped heads. A build context named `heads` replaces this stage.
FROM scratch AS heads
COPY platelog/models/weights /

FROM platelog AS models
COPY --from=heads / /heads
RUN PLATELOG_HEADS=/heads platelog export-models /models

# TF-Serving with the models of this checkout inside.
FROM tensorflow/serving:${SERVING_TAG} AS serving
COPY --from=models /models /models
# Newer GPUs multiply with 10-bit mantissas by default, and the log must not depend on the server.
ENV NVIDIA_TF32_OVERRIDE=0
USER 65534:65534
ENTRYPOINT ["tensorflow_model_server", "--port=8500", "--rest_api_port=8501", \
    "--model_config_file=/models/models.config", \
    "--enable_batching", "--batching_parameters_file=/models/batching.config"]

# Beam's Python worker, for Flink and Dataflow. It holds no models and no secrets, and the job names its heads.
FROM platelog AS worker
COPY --from=beam /opt/apache/beam /opt/apache/beam
# A gs:// folder with the model server's `token` and `ca.crt`: Dataflow has no other way to set a worker's variables.
ARG SERVING_FILES=""
# hadolint ignore=DL3064
ENV PLATELOG_SERVING_TOKEN_FILE=${SERVING_FILES:+$SERVING_FILES/token} \
    PLATELOG_SERVING_CA_FILE=${SERVING_FILES:+$SERVING_FILES/ca.crt} \
    RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1
ENTRYPOINT ["/opt/apache/beam/boot"]
