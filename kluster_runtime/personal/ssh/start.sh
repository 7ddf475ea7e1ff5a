# Starts Kluster's server on a login node, and first installs it if need be. Bash reads this from
# ssh, after the variables that install.py sets. The last line calls main; frames follow it.

say() { printf 'kluster: %s\n' "$*" >&2; }
fail() { say "$*"; exit 1; }
serve() { exec "$1" -P -m kluster_runtime gateway ssh; }

# Some profiles replace the PATH. What a plain `ssh HOST COMMAND` finds is still found.
restore_path() {
  local folders folder lost=
  IFS=: read -ra folders <<<"$KLUSTER_SSH_PATH"
  for folder in "${folders[@]}"; do
    [[ :$PATH: == *":$folder:"* ]] || lost+=$folder:
  done
  PATH=$lost$PATH
}

serve_chosen() {
  chosen=${chosen/#\~\//$HOME/}
  command -v "$chosen" >/dev/null ||
    fail "kluster.ssh-python: $HOSTNAME has no $chosen; correct the setting, or remove it"
  "$chosen" -P -c 'import kluster_runtime.personal.ssh.channels' 2>/dev/null </dev/null ||
    fail "kluster.ssh-python: $chosen on $HOSTNAME lacks this release of Kluster; install it" \
      "there, or remove the setting to have it installed in your home"
  serve "$chosen"
}

# uv can fetch a Python, and needs no ensurepip.
find_uv() {
  uv=$(PATH=$PATH:$HOME/.local/bin:$draft/uv/bin command -v uv) && return
  python3 -m pip install --quiet --target "$draft/uv" uv >/dev/null 2>&1 && uv=$draft/uv/bin/uv
}

make_venv() {
  rm -rf "$draft/venv"
  "python$1" -m venv "$draft/venv" >/dev/null 2>&1 && return
  rm -rf "$draft/venv"
  [ -n "${uv+known}" ] || find_uv
  [ -n "$uv" ] && "$uv" venv --quiet --no-project --python "$1" "$draft/venv" 2>/dev/null
}

progress() {
  local word rest count=0
  while read -r word rest; do
    [ "$word" != Collecting ] || ((++count % 10)) || say "fetching package $count"
    [[ "$word $rest" != "Installing collected"* ]] || say "unpacking $count packages"
  done
}

# In a subshell. The user's modules and habits must neither stand in for a package nor divert one.
fill_venv() (
  python=$draft/venv/bin/python
  cd "$draft" || exit
  unset PYTHONPATH
  export PIP_USER=0 PIP_REQUIRE_VIRTUALENV=0 UV_SYSTEM_CERTS=${UV_SYSTEM_CERTS-1}
  make_venv "$version" || for other in 3.14 3.13 3.12 3.11 none; do
    [ $other != none ] ||
      fail "$HOSTNAME has no Python 3.11 or later that can make a virtual environment, and no uv" \
        "to get one. Load a Python module in your ~/.bash_profile there, or install uv"
    UV_PYTHON_DOWNLOADS=never make_venv $other &&
      say "$HOSTNAME has no Python $version, so Kluster runs in $other" && break
  done
  # pip goes first, since a site's mirror is named in pip's settings.
  if [ -e "$draft/venv/bin/pip" ]; then
    "$python" -m pip install --disable-pip-version-check --no-input $pins "$draft/$wheel" | progress
    return "${PIPESTATUS[0]}"
  fi
  "$uv" pip install --compile-bytecode --python "$python" $pins "$draft/$wheel"
)

# A virtual environment cannot be moved, so the finished one gets a link. The first to finish wins.
install() {
  say "installing Kluster $release on $HOSTNAME, once, in $home"
  mkdir -p "${home%/*}" && draft=$(mktemp -d "$home.XXXXXX") || fail "cannot write in ${home%/*}"
  trap 'rm -rf "$draft"' EXIT
  printf '\nkluster-ssh: send the wheel\n'
  read -r size && head -c "$size" >"$draft/$wheel" || exit
  fill_venv </dev/null >&2 ||
    fail "the packages could not be installed. If $HOSTNAME reaches no index, name a Python" \
      "there that has Kluster as Dask's config key kluster.ssh-python"
  [ -x "$home/bin/python" ] || rm -f "$home" # The site may have removed an earlier one's Python.
  ln -sT "${draft##*/}/venv" "$home" 2>/dev/null || rm -rf "$draft"
  trap - EXIT
  say "installed"
}

main() {
  printf '\nkluster-ssh: started\n'
  restore_path
  [ -z "$chosen" ] || serve_chosen
  home=${XDG_DATA_HOME:-$HOME/.local/share}/kluster-ssh/$name-$HOSTTYPE
  [ ! -x "$home/bin/python" ] || serve "$home/bin/python"
  [ "$(kluster --version 2>/dev/null </dev/null)" != "$release" ] || exec kluster gateway ssh
  install
  serve "$home/bin/python"
}

main
