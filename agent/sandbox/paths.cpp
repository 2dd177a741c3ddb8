#include "agent/sandbox/paths.hpp"

#include "support/crypto.hpp"

namespace gpu_runner {
namespace {

// The last part of "owner/name" or of a URL, if it is fit to name a folder.
std::string folder_name(const std::string& repository) {
  constexpr std::size_t longest = 100;
  const std::string name = repository.substr(repository.rfind('/') + 1, longest);
  const bool fit = !name.empty() && name != "." && name != ".." && name != "_temp" &&
                   name != "_actions" && name.find('\0') == std::string::npos;
  return fit ? name : "repository";
}

fs::path cache_folder(const AgentSpec& spec) {
  return spec.state_folder / "caches" / repository_key(spec.job) / trust_level(spec.job);
}

}  // namespace

std::string repository_key(const Job& job) {
  const std::string& url = job.origin.repository_url;
  return fmt::format("{}-{}", folder_name(url), sha256_hex(url).substr(0, 32));
}

JobPaths::JobPaths(const AgentSpec& spec)
    : sandboxed_(spec.sandbox.enabled),
      repository_(folder_name(spec.job.contexts["github"]["repository"].string())) {
  using enum Mapping::Life;
  const fs::path tree = tree_of(spec.job_folder);
  const fs::path caches = cache_folder(spec);
  const fs::path provided = sandbox_provided;
  home_ = map(tree / "home", sandbox_home, job);
  system_temp_ = map(tree / "tmp", "/tmp", job);
  if (sandboxed_) map(tree / "var-tmp", "/var/tmp", job);
  tool_cache_ = map(caches / "tools", provided / "tools", cache);
  ccache_ = map(caches / "ccache", provided / "ccache", cache);
  if (caches.filename() != "branch") {
    branch_ccache_ =
        map(caches.parent_path() / "branch/ccache", provided / "branch-ccache", borrowed_cache);
  }
  compilers_ = map(tree / "compilers", provided / "compilers", job);
}

fs::path JobPaths::map(const fs::path& host, const fs::path& job, Mapping::Life life) {
  mappings_.push_back({host, sandboxed_ ? job : host, life});
  return mappings_.back().job;
}

}  // namespace gpu_runner
