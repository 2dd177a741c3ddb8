# The body of every shim, in POSIX shell so that it runs in any container. As a rule it starts
# no process before the one that it becomes. A shim sets:
#   role    "compiler", "ccache", or "launcher" for the one that CMake is told to use
#   shims   the folder of the shims that are on the PATH
#   search  the PATH that they stand in front of
# shellcheck shell=sh disable=SC2154

launchers='sccache distcc icecc buildcache'

# Usage: find_in FOLDERS NAME. Sets `found`.
find_in() {
  rest=$1:
  while [ -n "$rest" ]; do
    found=${rest%%:*}/$2
    rest=${rest#*:}
    [ -f "$found" ] && [ -x "$found" ] && return 0
  done
  return 1
}

# Sets `compiler` to what a name or path stands for once the shims are left out.
see_through() {
  compiler=$1
  case $1 in
    */*) found=$1 ;;
    *) find_in "$PATH" "$1" || return 0 ;;
  esac
  [ "${found%/*}" = "$shims" ] && find_in "$search" "${1##*/}" && compiler=$found
}

is_under_a_launcher() {
  read -r parent 2>/dev/null <"/proc/$PPID/comm" || return 1
  case " ccache $launchers " in
    *" $parent "*) return 0 ;;
  esac
  return 1
}

has_another_launcher() {
  for launcher in $launchers; do
    find_in "$PATH" "$launcher" && return 0
  done
  return 1
}

is_worth_caching() {
  # The trial programs of a configure run have new paths each time.
  case $PWD in
    */CMakeFiles/* | */meson-private/*) return 1 ;;
  esac
  # ccache fails where it cannot write, as in Bazel's sandbox.
  [ -w "${HOME:-}" ] && find_in "$search" ccache
}

# Sets `own_storage`, `own_base` and `own_files` from the workflow's ccache.conf.
read_own_settings() {
  own_storage=
  own_base=
  own_files=
  settings=${CCACHE_DIR:-${XDG_CONFIG_HOME:-${HOME:-}/.config}/ccache}/ccache.conf
  settings=${CCACHE_CONFIGPATH:-$settings}
  [ -r "$settings" ] || return 0
  while IFS=' =' read -r key value || [ -n "$key" ]; do
    case $key in
      remote_storage | secondary_storage) own_storage=$value ;;
      base_dir) own_base=$value ;;
      extra_files_to_hash) own_files=$value ;;
    esac
  done <"$settings"
}

# Usage: depends_on_hardware COMPILER ARGUMENT...
depends_on_hardware() {
  case " $* " in
    *=native* | *" native "* | *" -xHost "*) return 0 ;;
    *" --offload-arch"* | *" --amdgpu-target"*) return 1 ;;
    # It asks the GPUs that it sees.
    *"/hipcc "*) return 0 ;;
  esac
  return 1
}

# To ccache "native" is only a word, but a store serves jobs with other CPUs and GPUs.
hash_hardware() {
  hardware=${shims%/*}/hardware
  if [ ! -f "$hardware" ]; then
    {
      echo "${GPU_RUNNER_GPU_MODELS:-}"
      sed -nE '/^$/q; /^(vendor_id|cpu family|model|flags|Features|CPU )/p' /proc/cpuinfo
    } 2>/dev/null >"$hardware.$$" && mv -f "$hardware.$$" "$hardware"
  fi
  # If the file is missing, ccache only runs the compiler.
  own_files=${CCACHE_EXTRAFILES:-$own_files}
  export CCACHE_EXTRAFILES="${own_files:+$own_files:}$hardware"
}

# The workflow's own remote storage comes first, and the node's after it.
run_ccache() {
  read_own_settings
  depends_on_hardware "$@" && hash_hardware
  node_storage=${GPU_RUNNER_CCACHE_STORAGE:-}
  if [ "${CCACHE_REMOTE_STORAGE:-$node_storage}" != "$node_storage" ]; then
    own_storage=$CCACHE_REMOTE_STORAGE
  fi
  own_storage=${CCACHE_SECONDARY_STORAGE:-$own_storage}
  if [ -n "$node_storage" ]; then
    export CCACHE_REMOTE_STORAGE="${own_storage:+$own_storage }$node_storage"
    # Its name before ccache 4.7.
    export CCACHE_SECONDARY_STORAGE="$CCACHE_REMOTE_STORAGE"
  fi
  # Without the sandbox each job has another path, which must not count in the hash.
  if [ -n "${GPU_RUNNER_CCACHE_BASE:-}" ] && [ -z "${CCACHE_BASEDIR:-}$own_base" ]; then
    export CCACHE_BASEDIR="$GPU_RUNNER_CCACHE_BASE"
    [ -n "${CCACHE_HASHDIR:-}" ] || export CCACHE_NOHASHDIR=1
  fi
  find_in "$search" ccache || not_found ccache
  exec "$found" "$@"
}

not_found() {
  echo "$1: command not found" >&2
  exit 127
}

# A launcher that is given a shim's path takes the shim's size and time for the compiler's.
# shellcheck disable=SC3013 # Every shell has -nt and -ot.
mirror_compiler() {
  if [ "$1" -nt "$0" ] || [ "$1" -ot "$0" ]; then
    touch -r "$1" "$0" 2>/dev/null
  fi
}

case $role in
  compiler)
    find_in "$search" "${0##*/}" || not_found "${0##*/}"
    compiler=$found
    mirror_compiler "$compiler"
    if ! is_under_a_launcher && is_worth_caching; then
      run_ccache "$compiler" "$@"
    fi
    exec "$compiler" "$@"
    ;;
  launcher)
    see_through "$1"
    shift
    if ! is_under_a_launcher && ! has_another_launcher && is_worth_caching; then
      run_ccache "$compiler" "$@"
    fi
    exec "$compiler" "$@"
    ;;
  ccache)
    [ $# -gt 0 ] || run_ccache
    see_through "$1"
    shift
    run_ccache "$compiler" "$@"
    ;;
esac
