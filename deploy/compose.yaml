# One Apache Kafka broker, two workers, incidents, the page, Prometheus and Grafana. docs/operations.md shows its use.
name: driftgate

x-driftgate: &driftgate
  image: driftgate:cpu
  pull_policy: never
  restart: unless-stopped
  environment: &environment
    DRIFTGATE_BOOTSTRAP_SERVERS: kafka:19092
  depends_on:
    kafka: {condition: service_healthy}

services:
  kafka:
    image: apache/kafka:4.2.2
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      retries: 12

  worker:
    <<: *driftgate
    # The one service that builds the image. Several that built one tag at once could fail.
    build: {context: .., dockerfile: deploy/Dockerfile, target: cpu}
    pull_policy: build
    command: [detect, --models, /models, --behaviour, --twin, --log-format, json, --metrics-host, 0.0.0.0, --metrics-port, "9470"]
    volumes: ["${MODELS_FOLDER:-../models}:/models:ro"]
    deploy: {replicas: 2}
    stop_grace_period: 60s

  incidents:
    <<: *driftgate
    command: [incidents, --json]
    volumes: ["state:/home/driftgate"]

  monitor:
    <<: *driftgate
    command: [monitor, --listen, 0.0.0.0, --port, "8470"]
    ports: ["127.0.0.1:8470:8470"]
    volumes: ["state:/home/driftgate"]
    environment:
      <<: *environment
      DRIFTGATE_TOKEN: ${DRIFTGATE_TOKEN:?choose a secret of 16 or more letters and digits}

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    volumes: ["./prometheus.yml:/etc/prometheus/prometheus.yml:ro"]
    secrets: [page-token]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${DRIFTGATE_TOKEN}
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/driftgate.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/driftgate.yaml:ro
      - ./grafana/dashboard.json:/var/lib/driftgate/dashboard.json:ro

secrets:
  page-token: {environment: DRIFTGATE_TOKEN}

volumes:
  kafka:
  state:
