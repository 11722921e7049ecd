echo '{"ready": true}' >&4
jq --compact-output --unbuffered '{id, stdout: (.stdin | ascii_upcase)}' <&3 >&4
