#!/bin/sh
# Builds a released commit from the project's history.
# Usage: build.sh TARGET COMMIT [CARGO FLAGS...]
# Leaves its source and its `plimsoll` in TARGET/releases/COMMIT. The flags should be those of the
# build in TARGET, whose compiled dependencies are then used again.
set -eu
target=$1 commit=$2
shift 2
cd "$(dirname "$0")/../.."
folder=$target/releases/$commit
mkdir -p "$folder"
exec 9>"$folder/lock"
flock 9
[ ! -e "$folder/plimsoll" ] || exit 0

rm -rf "$folder/source"
git archive --prefix=source/ "$commit" | tar --extract -C "$folder"
cd "$folder/source"
# With the same version, Cargo would take the release's crates and today's for each other.
sed -i "s/^version = \"\(.*\)\"/version = \"\1+$(printf %.7s "$commit")\"/" Cargo.toml
cargo update --quiet --workspace
# The examples and the feature give the dependencies the features that a build of the tests has.
CARGO_BUILD_BUILD_DIR=$target CARGO_TARGET_DIR=$folder/target \
    cargo build --locked --workspace --bin plimsoll \
    --examples --features serde_json/unbounded_depth "$@"
mv "$folder/target/debug/plimsoll" "$folder/plimsoll"
