#include "agent/worker/job/facts.hpp"

#include <set>

#include "agent/common/system/proxy_variables.hpp"
#include "agent/worker/ccache/ccache.hpp"
#include "protocol/http/node_network.hpp"
#include "protocol/value/json.hpp"
#include "support/crypto.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

#ifdef __aarch64__
constexpr std::string_view architecture = "ARM64";
#else
constexpr std::string_view architecture = "X64";
#endif

// Replaced by renaming, because a background step may be reading it.
Result<> restore_file(const fs::path& file, std::string_view content) {
  if (read_regular_file(file, content.size()) == content) return {};
  const fs::path aside = file.parent_path() / random_hex(8);
  TRY(make_folders(file.parent_path()));
  return replace_unsynced(file, aside, content, 0644);
}

}  // namespace

JobFacts::JobFacts(const HostSpec& host, const WorkerSpec& spec, const JobPaths& paths,
                   fs::path engine_socket)
    : host_(host),
      spec_(spec),
      paths_(paths),
      engine_socket_(std::move(engine_socket)),
      debugging_(wants_debugging(spec.job)),
      contexts_{{"needs", Object()},  {"strategy", Object()}, {"matrix", {}},
                {"inputs", Object()}, {"vars", Object()},     {"secrets", Object()}},
      environment_(spec.environment),
      event_json_(to_json(spec.job.contexts["github"]["event"].object(), JsonLayout::indented)) {
  complete_environment();
  contexts_.merge(spec.job.contexts);
  Object github = contexts_["github"].object();
  if (github["job"].string().empty()) github.set("job", spec.job.key);
  github.set("workspace", paths.workspace().string());
  github.set("event_path", event_file().string());
  contexts_.set("github", std::move(github));
  contexts_.set("runner", runner_context());
}

std::string JobFacts::host_variable(std::string_view name) const {
  const auto found = environment_.find(name);
  return found == environment_.end() ? "" : found->second;
}

bool JobFacts::flag(std::string_view name) const {
  return is_switched_on(spec_.job.flags[name]);
}

Result<> JobFacts::restore_files() const {
  if (!certificates_.empty()) {
    TRY(restore_file(paths_.certificates(), certificates_));
  }
  return restore_file(event_file(), event_json_);
}

// The official runner's job gets its stacks later.
bool JobFacts::keeps_caches() const {
  return host_.official.is_used() ? host_.cache.settings.keep : !host_.kept.stacks.empty();
}

// A workflow's own `pkgs_dirs` comes before these, and conda still finds an image's packages. Only
// conda knows the setting with the underscore: mamba would take the variable for a folder's name.
Result<> JobFacts::write_settings() const {
  for (const JobPaths::Mapping& home : paths_.homes()) {
    if (!keeps_caches()) break;
    const fs::path file = home.job / kept::conda_settings;
    TRY(make_folders(file.parent_path()));
    TRY(write_file(file, "_pkgs_dirs: [~/.conda/pkgs, $CONDA_ROOT/pkgs]\n"));
  }
  return tell_docker_the_proxy(paths_.home());
}

Result<> JobFacts::tell_docker_the_proxy(const fs::path& home) const {
  Environment own = proxy_variables(spec_.environment);
  const fs::path file = home / ".docker/config.json";
  if (engine_socket_.empty() || path_exists(file)) return {};
  if (!own.contains("http_proxy") && !own.contains("https_proxy")) return {};
  const Object proxy{{"httpProxy", own["http_proxy"]},
                     {"httpsProxy", own["https_proxy"]},
                     {"noProxy", own["no_proxy"]}};
  TRY(make_folders(file.parent_path()));
  return write_file(file, to_json(Object{{"proxies", Object{{"default", proxy}}}}));
}

std::string JobFacts::certificate_bundle() const {
  std::set<std::string> files{system_certificates_file()};
  for (const char* name : certificate_variables) {
    files.insert(host_variable(name));
  }
  std::string bundle = spec_.job.origin.ca_pem;
  for (const auto& file : files) {
    bundle += "\n" + read_file(file).value_or("");
  }
  return bundle;
}

fs::path JobFacts::event_file() const {
  return paths_.temp() / "_github_workflow" / "event.json";
}

Object JobFacts::runner_context() const {
  std::string tool_cache = paths_.tool_cache().string();
  for (const auto* name : {"AGENT_TOOLSDIRECTORY", "RUNNER_TOOLSDIRECTORY", "RUNNER_TOOL_CACHE"}) {
    if (!host_variable(name).empty()) tool_cache = host_variable(name);
  }
  Object runner{{"os", "Linux"},
                {"arch", architecture},
                {"name", spec_.runner_name},
                {"environment", "self-hosted"},
                {"tool_cache", tool_cache},
                {"temp", paths_.temp().string()},
                {"workspace", paths_.workspace().parent_path().string()}};
  if (debugging_) runner.set("debug", "1");
  return runner;
}

// No hard link leads out of the overlay with the kept caches, and uv would warn each time. Before
// there is one, a hard link would let the job's edits to its environment change uv's cache.
Environment JobFacts::cache_variables() const {
  return keeps_caches() ? Environment{{"UV_LINK_MODE", "copy"}} : Environment();
}

void JobFacts::complete_environment() {
  environment_["HOME"] = paths_.home().string();
  for (const auto& [name, value] : paths_.view().variables) {
    environment_[name] = value;
  }
  environment_.merge(Environment(paths_.view().default_variables));
  environment_.merge(cache_variables());
  environment_["RUNNER_TRACKING_ID"] = "github_" + random_uuid();
  // A job that cannot write the launcher fails at its next file, with a better message.
  environment_.merge(
      ccache::set_up_on_host({host_, paths_, spec_.ccache_storage}).value_or(Environment()));
  // The official runner makes its calls to the forge from inside the job.
  if (!(host_.official.is_used() ? host_.ca_pem : host_.node_ca_pem).empty()) {
    certificates_ = certificate_bundle();
    for (const char* name : certificate_variables) {
      environment_[name] = paths_.certificates();
    }
    return;
  }
  if (spec_.job.origin.ca_pem.empty()) return;
  const std::string own = read_file(host_variable("NODE_EXTRA_CA_CERTS")).value_or("");
  certificates_ = own + "\n" + spec_.job.origin.ca_pem;
  environment_["NODE_EXTRA_CA_CERTS"] = paths_.certificates();
}

}  // namespace gpu_runner
