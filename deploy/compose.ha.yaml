# A cluster that survives the loss of any one part: `make up HA=1`. It has no credentials, so its
# ports are on loopback.

x-part: &part
  image: ${PLIMSOLL_IMAGE:-plimsoll:local}
  restart: unless-stopped
  environment:
    NATS_URL: nats://nats1:4222,nats://nats2:4222,nats://nats3:4222
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

# The name of a server that is down is not to be looked for outside, which can take many seconds.
x-inward: &inward
  <<: *part
  dns: [127.0.0.1]

x-check: &check
  interval: 5s
  timeout: 10s
  retries: 12

x-nats: &nats
  <<: *inward
  # With more threads, nats-server 2.10.27 too often starts mute: see docs/nats.md.
  environment: {GOMAXPROCS: "1"}
  entrypoint:
    - nats-server
    - --jetstream
    - --store_dir=/data
    - --cluster_name=plimsoll
    - --cluster=nats://0.0.0.0:6222
    - --routes=nats://nats1:6222,nats://nats2:6222,nats://nats3:6222
    - --no_advertise
  healthcheck:
    <<: *check
    test: [CMD, plimsoll, doctor, server, --server, "nats://127.0.0.1:4222"]

services:
  nats1:
    <<: *nats
    command: [--server_name=nats1]
    ports: ["127.0.0.1:${PLIMSOLL_PORT:-4222}:4222"]
    volumes: ["nats1:/data"]

  nats2:
    <<: *nats
    command: [--server_name=nats2]
    ports: ["127.0.0.1:${PLIMSOLL_PORT2:-4223}:4222"]
    volumes: ["nats2:/data"]

  nats3:
    <<: *nats
    command: [--server_name=nats3]
    ports: ["127.0.0.1:${PLIMSOLL_PORT3:-4224}:4222"]
    volumes: ["nats3:/data"]

  monitor:
    <<: *inward
    command: [monitor, --replicas, "3"]
    depends_on: [nats1, nats2, nats3]
    deploy:
      replicas: 2
    healthcheck:
      <<: *check
      test: [CMD, plimsoll, doctor, monitor]

  distributor:
    <<: *inward
    command: [distributor, --replicas, "3"]
    depends_on: [nats1, nats2, nats3]
    deploy:
      replicas: 2
    healthcheck:
      <<: *check
      test: [CMD, plimsoll, doctor, distributor]

  gateway1: &gateway
    <<: *part
    command: [gateway, --listen, "0.0.0.0:8480", --allow-anonymous, --services, /services.toml]
    depends_on: [nats1, nats2, nats3]
    ports: ["127.0.0.1:${PLIMSOLL_HTTP_PORT:-8480}:8480"]
    volumes: ["${SERVICES:-../examples/services.toml}:/services.toml:ro"]
    healthcheck:
      <<: *check
      test:
        - CMD
        - bash
        - -c
        - exec 3<>/dev/tcp/127.0.0.1/8480; printf 'GET /healthz HTTP/1.0\r\n\r\n' >&3; grep -q '"ok"' <&3

  gateway2:
    <<: *gateway
    ports: ["127.0.0.1:${PLIMSOLL_HTTP_PORT2:-8481}:8480"]

  agent:
    <<: *part
    image: ${AGENT_IMAGE:-plimsoll:local}
    command: [agent, --work-dir, /data/work]
    depends_on: [nats1, nats2, nats3]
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
  nats1:
  nats2:
  nats3:
