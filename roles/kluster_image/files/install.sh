#!/bin/bash
# Runs in the image that is being built:
#   install.sh PYTHON_VERSION FOLDER REQUIREMENT...
set -euo pipefail
umask 022
base=python$1 python=$2/bin/python

if ! command -v "$base" >/dev/null; then
  echo "The base has no $base; its python3 is: $(python3 --version 2>/dev/null || echo missing)." \
    "Change python_version or the base, or install $base under prepare." >&2
  exit 1
fi

requirements=("${@:3}")
# uv takes no plain tar file.
if [ "$3" = /mnt/context/source.tar ]; then
  source=$(mktemp --directory)
  trap 'rm -r "$source"' EXIT
  "$base" -m tarfile --extract "$3" "$source"
  requirements[0]=$source/kluster_runtime
fi
wheelhouse=$([ ! -d /mnt/wheelhouse ] || echo /mnt/wheelhouse)
PIP_NO_CACHE_DIR=1 "$base" /mnt/context/kluster_installer.py --lock=/mnt/context/requirements.txt \
  --wheelhouse="$wheelhouse" -- "$2" "${requirements[@]}"
"$python" -m compileall -qq -j0 "$2/lib" || true

# A read-only image cannot keep bytecode later, and the official ones drop the standard library's.
# The status is ignored, since that library has test files that are broken on purpose.
"$python" -m compileall -qq -j0 "$("$python" -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" || true
"$python" -c 'import distributed'

# A login shell resets PATH.
mkdir -p /etc/profile.d
echo "export PATH=$2/bin:\$PATH" >/etc/profile.d/kluster.sh
