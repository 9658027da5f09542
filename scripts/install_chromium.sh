#!/bin/sh
# Installs the browser that the studio's tests drive. Without one they are skipped, but CI fails.
set -u

for name in chromium chromium-browser google-chrome; do
    command -v "$name" >/dev/null && exit 0
done
if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    apt-get update -qq &&
        DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
            chromium fonts-liberation >/dev/null &&
        exit 0
fi
echo "Chromium is not on PATH, and could not be installed. The browser tests are skipped." >&2
[ "${CI:-}" != true ]
