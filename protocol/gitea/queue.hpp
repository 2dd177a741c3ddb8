// The jobs that wait on a Gitea or Forgejo. A runner is not shown them, but a user's token is.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "protocol/gitea/client.hpp"

namespace gpu_runner {

struct ListedJob {
  std::int64_t id = 0;
  std::string name;
  // None for a call of a reusable workflow that the server does not expand.
  std::vector<std::string> labels;
};

struct GiteaQueue {
  // `url` is the server's root, and `page` the path below it of a repository, an organization or a
  // user, or of one of their settings pages. Any other stands for the whole site.
  static Task<Result<GiteaQueue>> find(HttpClient http, std::string url, std::string page,
                                       std::string token);

  // False if the runner is known to be another owner's, so that it would get jobs which this queue
  // does not show.
  Task<bool> may_own_runner(HttpClient http, std::string url, std::int64_t runner) const;

  // In no order. Jobs with other than these labels may be left out.
  Task<GiteaResult<std::vector<ListedJob>>> list(HttpClient http, std::string url,
                                                 std::vector<std::string> labels) const;

  // Below /api/v1.
  std::string path;
  std::string token;
};

}  // namespace gpu_runner
