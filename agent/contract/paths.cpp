#include "agent/contract/paths.hpp"

namespace gpu_runner {

fs::path caches_of(const HostSpec& spec) {
  return spec.state_folder / "caches" / spec.identity.repository_key;
}

JobPaths::JobPaths(const HostSpec& spec)
    : sandboxed_(spec.sandbox.enabled), repository_(spec.identity.workspace_name) {
  using enum Mapping::Life;
  const fs::path tree = tree_of(spec.job_folder);
  const fs::path caches = caches_of(spec);
  const auto& levels = spec.identity.readable_levels;
  const fs::path provided = sandbox_provided;
  home_ = map(tree / "home", sandbox_home, job);
  system_temp_ = map(tree / "tmp", "/tmp", job);
  if (sandboxed_) map(tree / "var-tmp", "/var/tmp", job);
  tool_cache_ = map(tree / "tools", provided / "tools", job);
  ccache_ = map(caches / levels.front() / "ccache", provided / "ccache", cache);
  for (std::size_t index = 1; index < levels.size(); ++index) {
    const std::string& level = levels[index];
    borrowed_ccaches_.push_back(
        map(caches / level / "ccache", provided / (level + "-ccache"), borrowed_cache));
  }
  compilers_ = map(tree / "compilers", provided / "compilers", job);
}

fs::path JobPaths::map(const fs::path& host, const fs::path& job, Mapping::Life life) {
  mappings_.push_back({host, sandboxed_ ? job : host, life});
  return mappings_.back().job;
}

// An archive holds what a forge's resolver says, so no other forge's may write to the same entry.
EntryPaths entry_on_host(const HostSpec& spec, StoreRequest::Kind kind, std::string_view url) {
  if (kind != StoreRequest::Kind::archive) return entry_paths(spec.state_folder, kind, url);
  return entry_paths(spec.state_folder, kind,
                     fmt::format("{}#{}", url, spec.identity.resolver_hash));
}

fs::path entry_in_job(const HostSpec& spec, StoreRequest::Kind kind, std::string_view url) {
  const fs::path folder = entry_on_host(spec, kind, url).folder;
  return spec.sandbox.enabled ? fs::path(sandbox_provided) / to_string(kind) / folder.filename()
                              : folder;
}

}  // namespace gpu_runner
