#!/bin/sh
# Describes the public API of the two libraries, as rustdoc's JSON.
# Usage: api.sh TARGET SOURCE OUTPUT
set -eu
# A folder of its own: RUSTC_BOOTSTRAP would make Cargo compile everything in TARGET again.
export CARGO_TARGET_DIR="$1/releases/rustdoc"
mkdir -p "$CARGO_TARGET_DIR"
exec 9>"$CARGO_TARGET_DIR/lock"
flock 9
cd "$2"
rm -rf "$CARGO_TARGET_DIR/doc"
# A stable rustdoc writes JSON only with RUSTC_BOOTSTRAP.
RUSTC_BOOTSTRAP=1 RUSTDOCFLAGS='-Z unstable-options --output-format json' \
    cargo doc --quiet --locked --no-deps --lib -p plimsoll-protocol -p plimsoll-client \
    --features plimsoll-protocol/schema
cp "$CARGO_TARGET_DIR"/doc/*.json "$3"
