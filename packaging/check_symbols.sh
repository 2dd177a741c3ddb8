#!/usr/bin/env bash
# Usage: packaging/check_symbols.sh FILE...
# Fails if a program or library needs more than RHEL 9 has: glibc 2.34, libgcc 11, OpenSSL 3.0.0,
# and no libstdc++ at all.
set -euo pipefail

is_too_new() {
  local newest
  case $1 in
    GLIBC_[0-9]*) newest=GLIBC_2.34 ;;
    GCC_*) newest=GCC_11 ;;
    OPENSSL_*) newest=OPENSSL_3.0.0 ;;
    GLIBC* | CXXABI*) return 0 ;;
    *) return 1 ;;
  esac
  [[ $(printf '%s\n' "$1" "$newest" | sort -V | tail -n 1) != "$newest" ]]
}

status=0
for file in "$@"; do
  headers=$(objdump -p "$file")
  while read -r needed; do
    is_too_new "$needed" || continue
    symbols=$(objdump -T "$file" |
      awk -v v="($needed)" 'NF > 1 && $(NF - 1) == v && ++shown <= 5 { print $NF }')
    echo "${file##*/} needs $needed: ${symbols//$'\n'/ }" >&2
    status=1
  done < <(sed -n '/^Version References:/,$p' <<<"$headers" | awk '/^ +0x/ { print $NF }')
done
((status == 0)) || echo "link these statically, or define them in packaging/portable/" >&2
exit "$status"
