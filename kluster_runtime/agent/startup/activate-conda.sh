# `bash activate-conda.sh NAME_OR_PREFIX ARGUMENT...` runs the Python of a conda environment.
#
# It does what `conda activate` does, without conda: a batch job seldom has that on its PATH, and it
# takes seconds to start. The environment's own scripts run in this shell, hence the long names.

kluster_wanted=$1 kluster_command=("${@:2}")

kluster_fail() {
  echo "kluster: environment.conda: $*" >&2
  exit 127
}

kluster_source() {
  local kluster_folder=$1 kluster_script
  set --
  for kluster_script in "$kluster_folder"/*.sh; do
    [ ! -e "$kluster_script" ] || source "$kluster_script"
  done
}

# The installations that the job's variables and PATH lead to, and then the usual ones.
kluster_roots() {
  local program
  for program in "${CONDA_EXE-}" "$(type -P conda)" "$(type -P mamba)"; do
    [ -z "$program" ] || dirname "$(dirname "$(readlink -f "$program")")"
  done
  [[ ${CONDA_PREFIX-} != */envs/* ]] || echo "${CONDA_PREFIX%/envs/*}"
  printf '%s\n' "${MAMBA_ROOT_PREFIX-}" "${CONDA_ROOT-}" ~/.conda \
    ~/{miniforge3,mambaforge,miniconda3,anaconda3,micromamba,.local/share/mamba} /opt/conda
}

# Where an environment of that name may be, the likeliest first.
kluster_usual() {
  local folder
  if [ "$1" = base ]; then kluster_roots && return; fi
  {
    tr : '\n' <<<"${CONDA_ENVS_PATH-}:${CONDA_ENVS_DIRS-}"
    kluster_roots | sed '/./s,$,/envs,'
  } | while read -r folder; do [ -z "$folder" ] || echo "$folder/$1"; done
}

kluster_registered() {
  echo "${CONDA_PREFIX-}"
  cat ~/.conda/environments.txt 2>/dev/null
}

# Only the programs know the folders that a .condarc names.
kluster_listed() {
  local program
  for program in "${CONDA_EXE:-conda}" mamba "${MAMBA_EXE:-micromamba}"; do
    "$program" env list --json 2>/dev/null </dev/null | sed -n 's,^ *"\(/.*\)"\,\?$,\1,p'
  done
}

# Of the folders on standard input, those that are environments and match the pattern.
kluster_among() {
  local folder
  while read -r folder; do
    [[ -n $folder && $folder == $1 && -d $folder/conda-meta ]] && echo "$folder"
  done
}

kluster_find() {
  local source found
  kluster_prefix=$(kluster_usual "$1" | kluster_among '*' | sed -n 1p)
  for source in kluster_registered kluster_listed; do
    [ -z "$kluster_prefix" ] || return
    mapfile -t found < <($source | kluster_among "*/$1" | xargs -rd '\n' readlink -f | sort -u)
    [ ${#found[@]} -le 1 ] || kluster_fail "$1 could be ${found[*]}; give its prefix"
    kluster_prefix=${found[0]-}
  done
  [ -z "$kluster_prefix" ] || return
  found=$({ kluster_registered; kluster_listed; } | kluster_among '*' | sort -u | head -n 10)
  kluster_fail "$HOSTNAME has no environment named $1${found:+ (it has ${found//$'\n'/, })};" \
    "give the prefix that \`conda env list\` shows, or load conda's module in setup"
}

if [[ $kluster_wanted =~ ^\$\{?([A-Za-z_][A-Za-z0-9_]*)\}?(.*) ]]; then
  kluster_name=${BASH_REMATCH[1]}
  [ -n "${!kluster_name-}" ] || kluster_fail "$kluster_name is not set on $HOSTNAME"
  kluster_prefix=${!kluster_name}${BASH_REMATCH[2]}
elif [[ $kluster_wanted == */* ]]; then
  kluster_prefix=${kluster_wanted/#\~\//"$HOME"/}
else
  kluster_find "$kluster_wanted"
fi
kluster_prefix=${kluster_prefix%/}
[ -d "$kluster_prefix" ] ||
  kluster_fail "$HOSTNAME cannot see $kluster_prefix; put the environment on a shared path," \
    "or use {requirements: FILE} or an image"
[ -d "$kluster_prefix/conda-meta" ] ||
  kluster_fail "$kluster_prefix is no conda environment; for another kind, give {python: PATH}"
[ -x "$kluster_prefix/bin/python" ] ||
  kluster_fail "$kluster_prefix has no Python and no Dask; install dask there"

# A personal cluster's jobs have their creator's variables, and so the environment active there.
if [ -n "${CONDA_PREFIX-}" ]; then
  kluster_source "$CONDA_PREFIX/etc/conda/deactivate.d"
  PATH=:$PATH: && PATH=${PATH/":$CONDA_PREFIX/bin:"/:} && PATH=${PATH#:} && PATH=${PATH%:}
fi
unset VIRTUAL_ENV
export PATH=$kluster_prefix/bin:$PATH CONDA_PREFIX=$kluster_prefix CONDA_SHLVL=1
export CONDA_DEFAULT_ENV=$kluster_prefix
[[ $kluster_prefix != */envs/* ]] || CONDA_DEFAULT_ENV=${kluster_prefix##*/}
[[ $kluster_wanted == *[/$]* ]] || CONDA_DEFAULT_ENV=$kluster_wanted

# The variables that its packages declare, and those of `conda env config vars set`.
kluster_exports=$("$kluster_prefix/bin/python" -IS - "$kluster_prefix" <<'END'
import glob, json, os, shlex, sys

os.chdir(sys.argv[1])
variables = {}
for name in sorted(glob.glob("etc/conda/env_vars.d/*")):
    variables.update(json.load(open(name)))
for name in glob.glob("conda-meta/state"):
    variables.update(json.loads(open(name).read() or "{}").get("env_vars", {}))
for name, value in variables.items():
    if value != "***unset***":
        print("export " + shlex.quote("%s=%s" % (name, value)))
sys.exit(sys.version_info < (3, 10))
END
) || kluster_fail "$kluster_prefix needs a Python that runs on $HOSTNAME, of 3.10 or later"
eval "$kluster_exports"
kluster_source "$kluster_prefix/etc/conda/activate.d"
exec "$kluster_prefix/bin/python" "${kluster_command[@]}"
