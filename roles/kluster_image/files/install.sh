#!/bin/bash
# Runs in the image that is being built:
#   install.sh PYTHON_VERSION FOLDER PIP_ARGUMENT...
set -euo pipefail
umask 022
base=python$1 python=$2/bin/python

if ! command -v "$base" >/dev/null; then
  echo "The base has no $base; its python3 is: $(python3 --version 2>/dev/null || echo missing)." \
    "Change python_version or the base, or install $base under prepare." >&2
  exit 1
fi

if "$base" -c 'import ensurepip' 2>/dev/null; then
  "$base" -m venv "$2"
  pip=("$python" -m pip)
else
  # As in AMD's images, which have Ubuntu's python3-pip and not its python3-venv.
  "$base" -m venv --without-pip "$2"
  pip=("$base" -m pip --python "$python")
fi
"${pip[@]}" install --quiet --disable-pip-version-check --no-cache-dir --compile "${@:3}"

# A read-only image cannot keep bytecode later, and the official ones drop the standard library's.
# The status is ignored, since that library has test files that are broken on purpose.
"$python" -m compileall -qq -j0 "$("$python" -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" || true
"$python" -c 'import distributed'

# A login shell resets PATH.
mkdir -p /etc/profile.d
echo "export PATH=$2/bin:\$PATH" >/etc/profile.d/kluster.sh
