#include "daemon/forge/source.hpp"

#include "daemon/forge/gitea/source.hpp"
#include "daemon/forge/github/runners/source.hpp"

namespace gpu_runner {

Result<std::vector<std::unique_ptr<Source>>> open_sources(const Executor& executor, Node& node,
                                                          const std::string& ca_pem) {
  TRY_ASSIGN(auto registrations, load_registrations(node.state_folder()));
  std::vector<std::unique_ptr<Source>> sources;
  for (Registration& registration : registrations) {
    if (registration.forge != "gitea" && registration.forge != "github") {
      return fail(
          "the registration with {} is for the forge '{}', which this gpu-runner cannot serve; "
          "use a newer gpu-runner, or unregister it",
          registration.url, registration.forge);
    }
    registration.ca_pem += ca_pem;
    const auto open = registration.forge == "gitea" ? open_gitea_source : open_github_source;
    TRY_ASSIGN(auto source, open(executor, node, std::move(registration)));
    sources.push_back(std::move(source));
  }
  return sources;
}

}  // namespace gpu_runner
