# shellcheck shell=bash
# Sourced by the other scripts. Moves to the repository's top directory.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
target=${CARGO_TARGET_DIR:-$PWD/target}
# Programs that are not the system's are installed here.
export E2E_TOOLS=${E2E_TOOLS:-$target/e2e}

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# Prints the comment at the top of the calling script.
usage() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "scripts/${0##*/}"
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# need PROGRAM PACKAGE: installs a Debian package unless the program is already on PATH.
need() {
  command -v "$1" >/dev/null || install_packages "$2"
}

# Installs Debian packages without starting the services that they carry.
install_packages() {
  command -v apt-get >/dev/null || die "please install: $*"
  # shellcheck disable=SC2016 # expanded by the inner shell
  as_root sh -ec '
    policy=/usr/sbin/policy-rc.d
    if [ ! -e $policy ]; then
      trap "rm $policy" EXIT
      printf "#!/bin/sh\nexit 101\n" >$policy
      chmod +x $policy
    fi
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@"
  ' sh "$@"
}

need_etcd() {
  need etcd etcd-server
  need etcdctl etcd-client
}

# pip_install ARGS...: installs into the virtualenv $E2E_TOOLS/venv.
pip_install() {
  if [[ ! -x $E2E_TOOLS/venv/bin/pip ]]; then
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
    python3 -m venv "$E2E_TOOLS/venv"
  fi
  "$E2E_TOOLS/venv/bin/pip" install --quiet --disable-pip-version-check "$@"
}
