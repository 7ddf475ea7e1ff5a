#!/bin/bash
# Converts an image of podman's to a SIF file, which appears whole or not at all:
#   convert.sh IMAGE SIF SCRATCH APPTAINER [OPTION...]
set -euo pipefail
umask 022
image=$1 sif=$2 apptainer=$4

scratch=$(mktemp --directory --tmpdir="$3")
part=$sif.${scratch##*.}.part
trap 'rm -rf "$scratch" "$part"' EXIT

# The layers are unpacked at once, so compressing them would be wasted.
podman save --quiet --format=oci-dir --uncompressed --output="$scratch/oci" "$image"
APPTAINER_TMPDIR=$scratch "$apptainer" --quiet build --disable-cache "${@:5}" "$part" "oci:$scratch/oci"
mv "$part" "$sif"
