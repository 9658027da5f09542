#!/bin/sh
# Installs the S3 server that the push and pull tests run against. Without it they are skipped.
set -u
cd "$(dirname "$0")/.."

command -v weed >/dev/null && exit 0
[ -x .tools/seaweedfs/bin/weed ] && exit 0
for installer in micromamba mamba conda; do
    command -v "$installer" >/dev/null &&
        "$installer" create --quiet --yes --prefix "$PWD/.tools/seaweedfs" \
            --override-channels --channel conda-forge seaweedfs &&
        exit 0
done
echo "SeaweedFS could not be installed with micromamba or conda. The S3 tests are skipped." >&2
