#!/usr/bin/env bash
# The memory report is tested in a real browser. Installs Debian's, where that needs no password.
set -euo pipefail
command -v "${CHROMIUM:-chromium}" >/dev/null && exit 0

as_root=()
[ "$(id -u)" = 0 ] || as_root=(sudo --non-interactive)
if ! "${as_root[@]}" apt-get --version >/dev/null 2>&1; then
  # The other tests still run, and those of the report fail with the same advice.
  echo "The memory report's tests need Chromium: install it, or set CHROMIUM to a Chrome's path."
  exit 0
fi
echo "Installing Chromium, for the memory report's tests."
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
  apt-get install -y -qq --no-install-recommends chromium fonts-dejavu-core
