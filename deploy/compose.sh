#!/usr/bin/env bash
# Runs Docker Compose, old or new, on Plimsoll's set-up; with HA=1, on the highly available one.
# `compose.sh wait` returns once every container is healthy.
set -euo pipefail

compose=(docker compose)
docker compose version >/dev/null 2>&1 || compose=(docker-compose)
if [ "${HA:-0}" = 0 ]; then
    compose+=(--project-name "${COMPOSE_PROJECT_NAME:-plimsoll}" --file "$(dirname "$0")/compose.yaml")
else
    compose+=(--project-name "${COMPOSE_PROJECT_NAME:-plimsoll-ha}" --file "$(dirname "$0")/compose.ha.yaml")
fi
[ "${1:-}" = wait ] || exec "${compose[@]}" "$@"

mapfile -t containers < <("${compose[@]}" ps --quiet)
restart_at=20
while [ "$SECONDS" -lt 120 ]; do
    # A server may start mute, as docs/nats.md tells.
    if [ "${HA:-0}" != 0 ] && [ "$SECONDS" -ge "$restart_at" ]; then
        restart_at=$((SECONDS + 25))
        if [[ $("${compose[@]}" logs --tail 1 monitor 2>&1) == *"no suitable peers"* ]]; then
            echo "NATS has formed its cluster without one of the servers: restarting them" >&2
            "${compose[@]}" restart nats1 nats2 nats3
        fi
    fi
    health=$(docker inspect --format '{{.State.Health.Status}}' "${containers[@]}" | sort -u)
    [ "$health" != healthy ] || exit 0
    sleep 1
done
"${compose[@]}" ps >&2
echo "not every container is healthy: see \`$0 logs\`" >&2
exit 1
