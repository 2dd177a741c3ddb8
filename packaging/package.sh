#!/usr/bin/env bash
# Usage: packaging/package.sh BUILD_FOLDER OUTPUT_FOLDER [VERSION]
# Makes the tarball, the .deb and the .rpm from a build of the target gpu-runner-portable.
set -euo pipefail
umask 022

build=$(realpath "$1")
mkdir -p "$2"
output=$(realpath "$2")
cd "$(dirname "$0")/.."
readonly program=$build/packaging/gpu-runner-portable
version=${3:-$("$program" --version | cut -d' ' -f2)}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# OpenSSL stays the system's, for its security updates and because it knows where the system keeps
# its certificates.
readonly system_libraries='^lib(c|m|resolv|gcc_s|ssl|crypto)\.so'

carry_libraries() {
  local prefix=$1 name path package
  while read -r name _ path _; do
    [[ $path == /* && ! $name =~ $system_libraries ]] || continue
    install -D -m 644 "$path" "$prefix/lib/gpu-runner/$name"
    package=$(dpkg-query -S "*/$name" | head -n 1 | cut -d: -f1)
    echo "$package"
  done < <(ldd "$program")
}

add_licences() {
  local folder=$1/share/doc/gpu-runner/third-party package
  for package in "${@:2}" libarchive13 libboost-url1.81.0 libfmt9 libspdlog1.10 libstdc++6 \
    libtomlplusplus3 libcli11-dev libexpected-dev nlohmann-json3-dev; do
    mkdir -p "$folder"
    # Slim images leave the licences out, so the package's name and version say where they are.
    dpkg-query -W -f '${source:Package} ${source:Version}\n' "$package" >>"$folder/debian-sources"
    [[ ! -f /usr/share/doc/$package/copyright ]] ||
      cp "/usr/share/doc/$package/copyright" "$folder/$package"
  done
}

make_prefix() {
  local prefix=$1 carried
  cmake --install "$build" --prefix "$prefix" --component data >/dev/null
  install -D "$program" "$prefix/bin/gpu-runner"
  mapfile -t carried < <(carry_libraries "$prefix")
  add_licences "$prefix" "${carried[@]}"
  packaging/check_symbols.sh "$prefix/bin/gpu-runner" "$prefix"/lib/gpu-runner/*
  /usr/bin/python3 packaging/describe_commands.py "$prefix/bin/gpu-runner" "$prefix/share"
}

# Copies a template, with its @NAME@ words and its @file.sh@ lines filled in.
fill() {
  local include=()
  for script in after-install.sh before-removal.sh; do
    include+=(-e "/^@$script@\$/{r packaging/$script" -e 'd}')
  done
  sed -e "s/@VERSION@/$version/" -e "s/@ARCHITECTURE@/$(dpkg --print-architecture)/" \
    "${include[@]}" "$1" >"$2"
}

make_root() {
  mkdir "$1"
  cp -a "$2" "$1/usr"
  sed -i 's|/usr/local/|/usr/|' "$1"/usr/lib/systemd/system/*
  install -D -m 644 config/config.toml "$1/etc/gpu-runner/config.toml"
}

make_deb() {
  local root=$1 file
  mv "$root/usr/share/zsh/site-functions" "$root/usr/share/zsh/vendor-completions"
  mkdir "$root/DEBIAN"
  for file in control postinst prerm postrm; do
    fill "packaging/deb/$file" "$root/DEBIAN/$file"
  done
  chmod 755 "$root"/DEBIAN/p*
  echo /etc/gpu-runner/config.toml >"$root/DEBIAN/conffiles"
  dpkg-deb --root-owner-group -Zgzip --build "$root" "$output" >/dev/null
}

make_rpm() {
  fill packaging/rpm/gpu-runner.spec "$work/gpu-runner.spec"
  rpmbuild --quiet -bb --buildroot "$1" --define "_topdir $work/rpm" --define "_dbpath $work/db" \
    --define "_rpmdir $output" --define '_build_id_links none' \
    --define '_rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm' "$work/gpu-runner.spec"
}

name=gpu-runner-$version-linux-$(uname -m)
make_prefix "$work/$name"
tar -C "$work" --owner=0 --group=0 -czf "$output/$name.tar.gz" "$name"
make_root "$work/deb" "$work/$name"
make_deb "$work/deb"
make_root "$work/rpm-root" "$work/$name"
make_rpm "$work/rpm-root"
ls -1 "$output"/gpu-runner[-_]"$version"[-_]*
