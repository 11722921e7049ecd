echo '{"ready": true}' >&4
jq --compact-output --unbuffered \
    '{id} + try {stdout: (.stdin | ascii_upcase + "\n")} catch {exit_code: 1}' <&3 >&4
