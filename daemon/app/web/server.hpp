// Serves the page, the metrics and the health routes. Requests are read and answered on threads;
// in between, the event loop takes a snapshot of the node.
#pragma once

#include <list>
#include <memory>
#include <string>
#include <vector>

#include "daemon/app/web/routes.hpp"
#include "daemon/forge/source.hpp"
#include "daemon/loop/async.hpp"
#include "daemon/node/node.hpp"
#include "support/files.hpp"

namespace gpu_runner::web {

// Where the running daemon's page is, and its token: STATE/web.json, which no job sees.
struct Link {
  // Without a path.
  std::string url;
  std::string token;
};

[[nodiscard]] Result<Link> read_link(const fs::path& state_folder);

class Server {
 public:
  using Sources = std::vector<std::unique_ptr<Source>>;

  Server(const Executor& executor, Node& node, const Sources& sources)
      : node_(node), sources_(sources), tasks_(executor) {}

  // Wrong settings are an error. A port that cannot be had is only a warning.
  [[nodiscard]] Result<> start();
  // Hangs up on everyone. Await it before the server is destroyed.
  Task<> finish();

 private:
  Task<> accept_all();
  Task<> converse(std::list<HttpStream>::iterator client);

  Node& node_;
  const Sources& sources_;
  TaskGroup tasks_;
  std::unique_ptr<Routes> routes_;
  Fd listener_;
  // Oldest first.
  std::list<HttpStream> clients_;
  Notifier client_left_;
  bool finished_ = false;
};

}  // namespace gpu_runner::web
