#include "daemon/workflow/survey/signs.hpp"

#include <algorithm>
#include <cctype>

#include "agent/worker/container/options/options.hpp"
#include "daemon/workflow/survey/choices.hpp"
#include "protocol/workflow/script.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// Scripts are full of words that start with a slash, such as the routes of an API.
constexpr std::string_view storage_folders =
    "mnt media srv home scratch* raid* nfs* share shared* storage* lustre* gpfs* fsx* efs* ssd* "
    "nvme* ceph* weka* *data* *model* *cache*";
constexpr std::string_view system_folders =
    "bin boot dev etc lib lib64 proc root run sbin snap sys tmp usr var opt github __w __t";

// The absolute path that starts the text, without the parts that a shell would expand.
std::string plain_path(std::string_view text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '/' || c == '.' || c == '-' || c == '_' || c == '+';
  };
  if (!text.starts_with('/') || text.starts_with("//")) return "";
  std::string path(text.begin(), std::ranges::find_if_not(text, is_plain));
  const std::string_view rest = text.substr(path.size());
  if (!rest.empty() && !contains(":,}", rest.substr(0, 1))) path.resize(path.rfind('/'));
  path = fs::path(path).lexically_normal();
  constexpr std::size_t longest = 200;
  if (path.size() > longest) return "";
  return path == "/" ? path : without_last_slashes(path);
}

std::string top_folder(const std::string& path) {
  return path.empty() ? "" : path.substr(1, path.find('/', 1) - 1);
}

void add_sign(Signs& signs, NeedKind kind, std::string subject) {
  if (!subject.empty()) signs.push_back({kind, std::move(subject)});
}

void add_device_sign(Signs& signs, const std::string& value) {
  const std::string path = plain_path(value);
  if (matches_any("/dev/kfd /dev/dri* /dev/nvidia*", path) || contains(value, "gpu=")) {
    add_sign(signs, NeedKind::gpu, "--device");
  } else if (!matches_any("/dev/mem /dev/null /dev/zero /dev/*random /dev/shm", path)) {
    add_sign(signs, NeedKind::device, path);
  }
}

void add_mount_signs(Signs& signs, const std::string& value) {
  std::string source;
  std::string target;
  for (const auto& field : split(value, ',')) {
    const std::string given = field.substr(field.find('=') + 1);
    if (matches_any("source=* src=*", field)) source = given;
    if (matches_any("target=* dst=* destination=*", field)) target = given;
  }
  add_sign(signs, NeedKind::mount, plain_path(source));
  add_sign(signs, NeedKind::own_path, plain_path(target));
}

// By its long name.
void add_flag_signs(Signs& signs, std::string_view flag, const std::string& value) {
  if (const auto colon = value.rfind(":/"); flag == "volume" && colon != std::string::npos) {
    add_sign(signs, NeedKind::mount, plain_path(value));
    add_sign(signs, NeedKind::own_path, plain_path(value.substr(colon + 1)));
  } else if (flag == "mount") {
    add_mount_signs(signs, value);
  } else if (flag == "device") {
    add_device_sign(signs, value);
  } else if (flag == "env-file" && plain_path(value) == value) {
    add_sign(signs, NeedKind::file, value);
  } else if (flag == "gpus" || (flag == "runtime" && value == "nvidia")) {
    add_sign(signs, NeedKind::gpu, fmt::format("--{}", flag));
  }
}

// The paths of its other words are those of the container.
void add_docker_signs(Signs& signs, const std::vector<std::string>& words) {
  signs.push_back({NeedKind::engine, ""});
  if (std::ranges::count(words, "run") + std::ranges::count(words, "create") == 0) return;
  for (std::size_t at = 0; at < words.size(); ++at) {
    const std::string word = words[at] == "-v" ? "--volume" : words[at];
    if (!word.starts_with("--")) continue;
    if (const auto equals = word.find('='); equals != std::string::npos) {
      add_flag_signs(signs, word.substr(2, equals - 2), word.substr(equals + 1));
    } else if (at + 1 < words.size()) {
      add_flag_signs(signs, word.substr(2), words[at + 1]);
    }
  }
}

// Also after the sign in "--cache=/data" and in "${CACHE:-/data}".
void add_storage_sign(Signs& signs, std::string_view word) {
  for (const std::string_view lead : {"=/", ":-/"}) {
    const auto found = word.starts_with('/') ? std::string_view::npos : word.find(lead);
    if (found != std::string_view::npos) word.remove_prefix(found + lead.size() - 1);
  }
  const std::string path = plain_path(word);
  if (matches_any(storage_folders, top_folder(path))) add_sign(signs, NeedKind::folder, path);
}

bool takes_root(const std::vector<std::string>& words) {
  if (matches_any("useradd groupadd add-apt-repository ldconfig", words[0])) {
    return std::ranges::count(words, "-p") == 0 && std::ranges::count(words, "-v") == 0;
  }
  return matches_any("apt apt-get dpkg dnf yum microdnf zypper apk", words[0]) &&
         has_word(words, "install update upgrade add -i");
}

void add_command_signs(Signs& signs, const ShellCommand& command) {
  const auto& words = command.words;
  if (command.has_sudo) add_sign(signs, NeedKind::sudo, "sudo");
  for (const std::string& assignment : command.assignments) {
    add_storage_sign(signs, assignment);
  }
  if (words.empty()) return;
  if (matches_any("docker podman", words[0])) return add_docker_signs(signs, words);
  if (matches_any("nvidia-smi rocm-smi amd-smi rocminfo", words[0])) {
    add_sign(signs, NeedKind::gpu, words[0]);
  }
  if (!command.has_sudo && takes_root(words)) add_sign(signs, NeedKind::root, words[0]);
  if (matches_any("source . cat", words[0]) && words.size() > 1 &&
      plain_path(words[1]) == words[1]) {
    add_sign(signs, NeedKind::file, words[1]);
  }
  // These name paths of other machines, or patterns.
  const bool is_opaque =
      matches_any("ssh scp srun sbatch kubectl curl gh sed awk grep df rm printf", words[0]);
  for (std::size_t at = 1; at < words.size(); ++at) {
    const bool is_optional_or_made = matches_any("> -[efr] tee", words[at - 1]) ||
                                     matches_any("tee touch cp mv ln install", words[0]);
    if (is_optional_or_made && matches_any(system_folders, top_folder(plain_path(words[at])))) {
      add_sign(signs, NeedKind::own_path, plain_path(words[at]));
    }
    if (!is_opaque && (words[0] != "echo" || contains(words[at], "=/"))) {
      add_storage_sign(signs, words[at]);
    }
  }
}

// As the job would try it, but for the flags that read a file.
void try_flag(Signs& signs, std::string_view flag, const std::string& value) {
  add_flag_signs(signs, flag, value);
  if (flag == "runtime" && unknown_in(value).empty() &&
      !matches_any("nvidia amd runc crun", value)) {
    add_sign(signs, NeedKind::mistake, fmt::format("a job's engine has no runtime '{}'", value));
  }
  if (flag == "env-file" || flag == "security-opt" || !unknown_in(value).empty()) return;
  container::Request request;
  if (const auto applied = container::apply_flag(flag, value, {}, request); !applied) {
    add_sign(signs, NeedKind::mistake, fmt::format("--{}: {}", flag, applied.error().message));
  }
}

// An unknown value becomes one word that still shows as unknown.
void add_option_signs(Signs& signs, std::string options) {
  constexpr std::string_view stand_in = "$UNKNOWN";
  const bool is_known = unknown_in(options).empty();
  for (auto origin = unknown_in(options); !origin.empty(); origin = unknown_in(options)) {
    const std::string unknown = unknown_value(origin).string();
    if (!contains(options, unknown)) break;
    options = replace_all(options, unknown, stand_in);
  }
  for (const auto& flag : container::split_flags(options)) {
    if (flag) {
      try_flag(signs, flag->name, replace_all(flag->value, stand_in, unknown_value("_").string()));
    } else if (is_known || (flag.error().message.starts_with("unknown flag") &&
                            !contains(flag.error().message, "$"))) {
      add_sign(signs, NeedKind::mistake, flag.error().message);
    }
  }
}

}  // namespace

Signs signs_of_script(std::string_view script) {
  Signs signs;
  for (const ShellCommand& command : read_script(script)) {
    add_command_signs(signs, command);
  }
  // Such a script finds out who it is, and takes the way that works.
  if (std::ranges::count(signs, NeedKind::sudo, &Sign::kind) > 0 || contains(script, "id -u") ||
      contains(script, "EUID")) {
    std::erase_if(signs, [](const Sign& sign) { return sign.kind == NeedKind::root; });
  }
  return signs;
}

Signs signs_of_variable(const std::string& name, const std::string& value) {
  const std::string path = plain_path(value);
  const std::string top = top_folder(path);
  const bool names_storage = matches_any("*CACHE* HF_HOME *DATA* *MODEL*", to_upper(name)) &&
                             !matches_any(system_folders, top);
  if (top.empty() || !(names_storage || matches_any(storage_folders, top))) return {};
  return {{NeedKind::folder, path}};
}

Signs signs_of_pod(std::string_view text) {
  Signs signs;
  for (const char* name :
       {"/etc/podinfo/gha-gpu-isolation-settings", "/etc/podinfo/gha-render-devices",
        "KUBE_CPU_REQUEST", "KUBE_MEMORY_REQUEST"}) {
    if (contains(text, name)) add_sign(signs, NeedKind::pod_info, name);
  }
  return signs;
}

Signs signs_of_container(std::string_view key, const Value& value) {
  Signs signs;
  if (key == "options") {
    signs = signs_of_pod(value.string());
    add_option_signs(signs, value.string());
  } else if (key == "volumes" || key == "ports") {
    for (const Value& item : value.array()) {
      try_flag(signs, key == "ports" ? "publish" : "volume", to_text(item));
    }
  }
  return signs;
}

}  // namespace gpu_runner
