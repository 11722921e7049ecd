# A cluster on one machine: `make up`. It has no credentials, so its ports are on loopback.

x-part: &part
  image: ${PLIMSOLL_IMAGE:-plimsoll:local}
  restart: unless-stopped
  environment:
    NATS_URL: nats://nats:4222
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

x-check: &check
  interval: 5s
  timeout: 10s
  retries: 6

services:
  nats:
    <<: *part
    entrypoint: [nats-server, --jetstream, --store_dir, /data]
    ports: ["127.0.0.1:${PLIMSOLL_PORT:-4222}:4222"]
    volumes: ["nats:/data"]
    healthcheck:
      <<: *check
      test: [CMD, plimsoll, doctor, server]

  monitor:
    <<: *part
    command: [monitor]
    depends_on: [nats]
    healthcheck:
      <<: *check
      test: [CMD, plimsoll, doctor, monitor]

  distributor:
    <<: *part
    command: [distributor]
    depends_on: [nats]
    healthcheck:
      <<: *check
      test: [CMD, plimsoll, doctor, distributor]

  gateway:
    <<: *part
    command: [gateway, --listen, "0.0.0.0:8480", --allow-anonymous, --services, /services.toml]
    depends_on: [nats]
    # It answers its callers first, for up to twice --max-wait.
    stop_grace_period: 5m
    ports: ["127.0.0.1:${PLIMSOLL_HTTP_PORT:-8480}:8480"]
    volumes: ["${SERVICES:-../examples/services.toml}:/services.toml:ro"]
    healthcheck:
      <<: *check
      test:
        - CMD
        - bash
        - -c
        - exec 3<>/dev/tcp/127.0.0.1/8480; printf 'GET /healthz HTTP/1.0\r\n\r\n' >&3; grep -q '"ok"' <&3

  agent:
    <<: *part
    image: ${AGENT_IMAGE:-plimsoll:local}
    command: [agent, --work-dir, /data/work]
    depends_on: [nats]
    init: true
    # Each agent offers what its container is limited to.
    cpus: ${AGENT_CPUS:-1}
    mem_limit: ${AGENT_MEMORY:-512m}
    deploy:
      replicas: 3
    healthcheck:
      <<: *check
      test: [CMD-SHELL, 'plimsoll doctor nodes --node "$$(uname -n)"']

volumes:
  nats:
