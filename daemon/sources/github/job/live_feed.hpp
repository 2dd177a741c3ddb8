// Shows a job's lines on GitHub while they are written. It is cosmetic: lines that come faster than
// GitHub takes them are dropped, and the stored logs have them all.
#pragma once

#include <deque>

#include "daemon/loop/async.hpp"
#include "protocol/github/job/services.hpp"
#include "protocol/http/websocket.hpp"

namespace gpu_runner {

class LiveFeed {
 public:
  LiveFeed(GitHubCaller caller, const JobAddress& address, const JobServices& services);

  void add(const std::string& step_id, std::int64_t number, std::string_view text);
  // run() sends what is queued, if it can do so at once, and ends.
  void finish();
  // The same, but what is queued is dropped.
  void abandon();
  Task<> run();

 private:
  // Lines that follow each other in one step.
  struct Message {
    std::string step_id;
    std::int64_t first_number = 0;
    Array lines;
  };

  Task<bool> connect();
  Task<bool> flush();
  Task<bool> send(Value message);

  GitHubCaller caller_;
  std::string url_;
  std::string token_;
  std::function<Task<GitHubResult<>>(Value)> post_;
  std::optional<WebSocket> socket_;
  std::deque<Message> queue_;
  std::size_t queued_lines_ = 0;
  bool finished_ = false;
  Notifier finishing_;
};

}  // namespace gpu_runner
