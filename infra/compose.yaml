# A watcher on Flink with TF-Serving, on one machine:
#   STUDY=/data/study LOG=/data/log OWNER="$(id -u):$(id -g)" docker compose -f infra/compose.yaml --profile cpu up
# or with --profile gpu. PLATELOG_HEADS, if set, is the full path of tuned heads.
name: platelog

x-heads: &heads ${PLATELOG_HEADS:-../platelog/models/weights}

x-serving-build: &serving-build
  context: ..
  dockerfile: infra/Dockerfile
  target: serving
  additional_contexts: {heads: *heads}

x-serving: &serving
  pull_policy: build # An existing image may hold other heads.
  restart: unless-stopped
  networks:
    default:
      aliases: [serving]
  healthcheck:
    # The port opens once the models are loaded and warm.
    test: [CMD, bash, -c, ": < /dev/tcp/127.0.0.1/8500"]
    interval: 5s
    start_period: 10m

x-flink: &flink
  image: flink:1.20.3-java17
  restart: unless-stopped
  environment:
    FLINK_PROPERTIES: |
      jobmanager.rpc.address: jobmanager
      taskmanager.numberOfTaskSlots: ${PARALLELISM:-2}

x-platelog: &platelog
  build: {context: .., dockerfile: infra/Dockerfile, target: worker}
  restart: unless-stopped
  init: true
  user: ${OWNER:?set OWNER to the uid:gid that is to own the log}
  environment: {HOME: /tmp, USER: platelog, PLATELOG_HEADS: /heads}
  volumes:
    - {type: bind, source: "${STUDY:?set STUDY to the full path of the study}", target: /study, read_only: true}
    - {type: bind, source: "${LOG:?set LOG to the full path of a folder for the log}", target: /log}
    - {type: bind, source: *heads, target: /heads, read_only: true}

services:
  serving-cpu:
    <<: *serving
    profiles: [cpu]
    build: *serving-build

  serving-gpu:
    <<: *serving
    profiles: [gpu]
    build: {<<: *serving-build, args: {SERVING_TAG: 2.20.0-gpu}}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}

  jobmanager:
    <<: *flink
    command: jobmanager
    # Whoever reaches Flink's page can run code as the workers.
    ports: ["127.0.0.1:8081:8081"]

  taskmanager:
    <<: *flink
    command: taskmanager
    depends_on: [jobmanager]
    volumes: ["artifacts:/artifacts"]

  # Flink and its Python workers call each other on localhost.
  workers:
    <<: *platelog
    command: [--worker_pool]
    network_mode: service:taskmanager

  job-server:
    image: apache/beam_flink1.20_job_server:2.79.0
    restart: unless-stopped
    command: [--flink-master=jobmanager:8081, --artifacts-dir=/artifacts, --expansion-port=-1]
    depends_on: [jobmanager]
    volumes: ["artifacts:/artifacts"]

  watcher:
    <<: *platelog
    entrypoint: [platelog]
    command:
      - watch
      - /study
      - /log
      - --serving=serving:8500
      - --runner=PortableRunner
      - --job_endpoint=job-server:8099
      - --artifact_endpoint=job-server:8098
      - --environment_type=EXTERNAL
      - --environment_config=localhost:50000
      - --sdk_location=container
      - --parallelism=${PARALLELISM:-2}
    stop_grace_period: 1m
    depends_on:
      job-server: {condition: service_started}
      workers: {condition: service_started}
      serving-cpu: {condition: service_healthy, required: false}
      serving-gpu: {condition: service_healthy, required: false}

volumes:
  artifacts:
