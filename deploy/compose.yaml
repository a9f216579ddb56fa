# A fleet, a monitor and its graphs on one machine:
#   export STLWATCH_READ_TOKEN=$(openssl rand -hex 16)
#   docker compose --file deploy/compose.yaml up
name: stlwatch

x-stlwatch: &stlwatch
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  depends_on:
    kafka: {condition: service_healthy}

services:
  kafka:
    image: apache/kafka:4.1.0
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    ports: ["127.0.0.1:9092:9092"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 10s
      start_period: 30s

  # Ten healthy minutes, then ten with a fault; and again, with new cars.
  simulator:
    <<: *stlwatch
    init: true
    entrypoint: [sh, -c]
    command:
      - >-
        now=$$(date +%s); exec stlwatch simulate transmission --partitions 4 --rate 60 --streams 1200
        --fault trailer --fault-from-stream 600 --start $$now --seed $$now
    environment:
      STLWATCH_KAFKA: kafka:19092
    healthcheck: {disable: true}

  stlwatch:
    <<: *stlwatch
    command: [serve, transmission]
    environment:
      STLWATCH_KAFKA: kafka:19092
      # The dashboard asks for this one. With neither, only the probes and the metrics are served.
      STLWATCH_READ_TOKEN: ${STLWATCH_READ_TOKEN:-}
      STLWATCH_TOKEN: ${STLWATCH_TOKEN:-}
    volumes: ["stlwatch:/data"]
    ports: ["127.0.0.1:8000:8000"]
    stop_grace_period: 30s

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes: ["./grafana:/etc/grafana/provisioning:ro"]
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]

volumes:
  kafka:
  stlwatch:
  prometheus:
