#!/bin/bash
# Builds the image of the test hosts from this machine's apt sources, and prints its name.
# The archive is kept in CACHE, under a name that changes with this file. Run it as root.
# KLUSTER_TEST_DEBIAN names a release, such as trixie, in place of this machine's.
set -euo pipefail

cache=$(realpath -m "${1:?usage: $0 CACHE}")
own=$(. /etc/os-release && echo "$VERSION_CODENAME")
suite=${KLUSTER_TEST_DEBIAN:-$own}
name=kluster-test-host:$suite-$(sha256sum <"$0" | cut -c-12)
archive=$cache/${name/:/-}.tar
packages=(
  systemd systemd-sysv dbus openssh-server sudo iproute2 procps ca-certificates tzdata
  python3 python3-apt python3-venv python3-fusepy
  munge slurmctld slurmd slurm-client lmod nginx-light openssl
)
idle=(slurmd slurmctld)
# Debian 12 has no HTCondor. Grid Engine comes with it, so that one scenario can have both.
if [ "$suite" != bookworm ]; then
  packages+=(condor gridengine-master gridengine-exec gridengine-client)
  idle+=(condor gridengine-master gridengine-exec exim4)
fi

if [ ! -e "$archive" ]; then
  mkdir -p "$cache"
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' "Codename: $own" | sed -n 1p)
  # Grid Engine's package makes its cell only if the host's name resolves.
  # shellcheck disable=SC2016
  mmdebstrap --quiet --mode=root --variant=apt --format=tar --include="${packages[*]}" \
    --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' \
    --setup-hook='echo "127.0.0.1 localhost $(uname -n)" >"$1/etc/hosts"' \
    --customize-hook='cd "$1" && rm -f etc/hostname etc/hosts etc/resolv.conf var/lib/dbus/machine-id' \
    --customize-hook='truncate -s 0 "$1/etc/machine-id"' \
    --customize-hook="chroot \"\$1\" systemctl --quiet disable ${idle[*]}" \
    "$suite" "$archive.part" "deb ${mirror:?run apt-get update first} $suite main" >&2
  mv "$archive.part" "$archive"
fi
podman image exists "localhost/$name" || podman import --quiet "$archive" "localhost/$name" >&2
echo "localhost/$name"
