#!/bin/sh
# A worker that prints its job's stdin, which is one word. It is slow for a word that starts with v.

# The lock is held for as long as any process of any worker lives. The child would not notice that
# the requests have ended, so only Plimsoll can end it.
exec 9>/tmp/workers.lock
flock --shared 9
sleep infinity 3<&- 4>&- &

field() {
    value=${request#*\""$1"\":\"}
    value=${value%%\"*}
}

echo '{"ready": true}' >&4
while read -r request <&3; do
    field stdin
    word=$value
    case $word in v*) sleep 3 ;; esac
    field id
    echo "{\"id\": \"$value\", \"stdout\": \"$word\"}" >&4
done
