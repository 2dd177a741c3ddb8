#include "agent/supervisor/sudo/furnish.hpp"

#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "agent/contract/paths.hpp"
#include "agent/supervisor/view/mount_point.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr std::string_view system_path =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

// Root keeps the job's groups, which open its GPUs, and the variables that name them.
constexpr std::string_view sudoers = R"(Defaults !fqdn, !syslog, !use_pty, secure_path="{}"
Defaults env_keep += "DEBIAN_FRONTEND *_proxy *_PROXY *_VISIBLE_DEVICES CUDA_DEVICE_ORDER"
Defaults env_keep += "SSL_CERT_FILE *_CA_BUNDLE GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS"
Defaults>root preserve_groups
root ALL=(ALL:ALL) NOPASSWD:ALL
{} ALL=(ALL:ALL) NOPASSWD:ALL
@includedir /etc/sudoers.d
)";

// The host's rules may ask a directory server, or set limits that only the host's root can.
constexpr std::string_view pam_rules = R"(auth required pam_permit.so
account required pam_permit.so
session required pam_permit.so
)";

struct Tuner {
  std::string_view name;
  // A shell pattern for the arguments that decide, and what a call with one of them does.
  std::string_view pattern;
  std::string_view then;
  std::string_view otherwise;
};

constexpr auto tuners = std::to_array<Tuner>({
    {"sysctl", "-w|--write|-p*|-f*|--load*|--system|[!-]*=*", "skip", "show"},
    {"swapon", "-s|--summary|--show*|-h|--help|-V|--version", "show", "skip"},
    {"swapoff", "-h|--help|-V|--version", "show", "skip"},
});

constexpr std::string_view tuner_script = R"(#!/bin/sh
show() {{ exec {real} "$@"; }}
skip() {{
  printf '%s\n' "gpu-runner: skipped '{name} $*', which would change the host for all jobs" >&2
  exit 0
}}
[ $# -gt 0 ] || show
for argument; do
  case $argument in {pattern}) {then} "$@" ;; esac
done
{otherwise} "$@"
)";

constexpr std::string_view refusal_script = R"(#!/bin/sh
echo "sudo: not allowed in the pool '$GPU_RUNNER_POOL'; the runner's operator can set" \
  "sudo = true in [pool_overrides.$GPU_RUNNER_POOL], which gives each job a throw-away copy of the host" >&2
true 2>/dev/null >{note}
exit 1
)";

// The real program keeps its name, by which some choose what to do.
Result<> replace_tuner(const IdRange& range, const Tuner& tuner) {
  const fs::path real = fs::path("/usr/lib/gpu-runner") / tuner.name;
  const auto found = find_program(tuner.name, system_path);
  if (found) {
    TRY(make_folders(real.parent_path()));
    TRY_ASSIGN(const std::string program, read_file(*found));
    TRY(put_in_view(range, real, program, 0755));
  }
  const std::string script =
      fmt::format(tuner_script, fmt::arg("real", real.string()), fmt::arg("name", tuner.name),
                  fmt::arg("pattern", tuner.pattern), fmt::arg("then", tuner.then),
                  fmt::arg("otherwise", tuner.otherwise));
  return put_in_view(range, found.value_or(fs::path("/usr/sbin") / tuner.name), script, 0755);
}

// An entry without a password for each name in `table`.
Result<> write_shadow(const IdRange& range, const fs::path& table, const fs::path& shadow,
                      std::string_view fields) {
  TRY_ASSIGN(const std::string names, read_file(table));
  std::string content;
  for (const auto& line : split(names, '\n')) {
    if (!line.empty()) content += fmt::format("{}:*{}\n", line.substr(0, line.find(':')), fields);
  }
  return put_in_view(range, shadow, content, 0640);
}

Result<> give_folder(const IdRange& range, const fs::path& folder, mode_t mode) {
  TRY(make_folders(folder, mode));
  if (::chown(folder.c_str(), range.root, range.root) == 0) return {};
  return fail_errno("cannot give {} to the job's root", folder.string());
}

// sshd insists that a terminal belongs to the group tty, which is 5 of the job's own ids.
Result<> give_terminals(const IdRange& range) {
  const std::string options = fmt::format("gid={},mode=620,ptmxmode=666", range.root + 5);
  if (::mount(nullptr, "/dev/pts", nullptr, MS_REMOUNT | MS_NOSUID, options.c_str()) == 0)
    return {};
  return fail_errno("cannot give the job its terminals");
}

}  // namespace

Result<> put_in_view(const IdRange& range, const fs::path& file, std::string_view content,
                     mode_t mode) {
  // In a container, some files are mounts.
  if (::unlink(file.c_str()) != 0 && errno != ENOENT) return cover_file(file, content, mode);
  TRY(write_file(file, content));
  if (::chown(file.c_str(), range.root, range.root) == 0 && ::chmod(file.c_str(), mode) == 0) {
    return {};
  }
  return fail_errno("cannot give {} to the job's root", file.string());
}

Result<> furnish_view(const IdRange& range) {
  for (const auto* folder : {"/home", "/root", "/run", "/etc/sudoers.d", "/etc/pam.d"}) {
    TRY(give_folder(range, folder, 0755));
  }
  TRY(give_folder(range, "/run/lock", 01777));
  TRY(give_terminals(range));
  TRY(write_shadow(range, "/etc/passwd", "/etc/shadow", ":::::::"));
  TRY(write_shadow(range, "/etc/group", "/etc/gshadow", "::"));
  TRY(put_in_view(range, "/etc/sudoers", fmt::format(sudoers, system_path, sandbox_user), 0440));
  TRY(put_in_view(range, "/etc/pam.d/sudo", pam_rules));
  TRY(put_in_view(range, "/etc/pam.d/sudo-i", pam_rules));
  for (const auto& tuner : tuners) {
    TRY(replace_tuner(range, tuner));
  }
  return {};
}

Result<> explain_sudo() {
  const std::string script = fmt::format(refusal_script, fmt::arg("note", sudo_refusal_note));
  if (path_exists(sudo_program)) return cover_file(sudo_program, script, 0755);
  TRY(make_folders(sudo_refusal_folder));
  return write_file(fs::path(sudo_refusal_folder) / "sudo", script, 0755);
}

}  // namespace gpu_runner
