#!/usr/bin/env bash
# Installs what is missing of the Debian or Ubuntu packages that weft builds with, and of any
# others named as arguments. On other systems it only says what is needed.
set -euo pipefail

packages=(build-essential cmake ninja-build pkg-config ca-certificates llvm-19-dev clang-19
  libjansson-dev libpcre2-dev libutf8proc-dev libxxhash-dev libdlpack-dev libcurl4-openssl-dev
  nettle-dev libopenmpi-dev openmpi-bin libcmocka-dev "$@")

if ! command -v dpkg-query >/dev/null; then
  echo "Not Debian or Ubuntu. Assuming that the equivalents of these are installed:" >&2
  echo "  ${packages[*]}" >&2
  exit 0
fi

missing=()
for package in "${packages[@]}"; do
  # Any flavour of libcurl's headers will do, and they exclude one another.
  [[ $package == libcurl4-* ]] && pkg-config --exists libcurl 2>/dev/null && continue
  [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
    missing+=("$package")
done
((${#missing[@]})) || exit 0

echo "Installing ${missing[*]}" >&2
as_root=(env DEBIAN_FRONTEND=noninteractive)
((EUID == 0)) || as_root=(sudo "${as_root[@]}")
"${as_root[@]}" apt-get update -qq >&2 || echo "apt-get update failed; trying the old lists" >&2
if ! "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2; then
  echo "Could not install these. LLVM 19 needs Debian 12 or later, or Ubuntu 24.04 or later" >&2
  echo "with the universe and updates repositories." >&2
  exit 1
fi
