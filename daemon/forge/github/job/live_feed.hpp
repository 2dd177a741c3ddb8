// Shows a job's lines on GitHub while they are written. It is cosmetic: lines that come faster than
// GitHub takes them are dropped, and the stored logs have them all. No line is shown twice.
#pragma once

#include <deque>
#include <vector>

#include "daemon/forge/github/job/assignment.hpp"
#include "daemon/loop/async.hpp"
#include "protocol/github/job/services.hpp"
#include "protocol/http/websocket.hpp"

namespace gpu_runner {

class LiveFeed {
 public:
  LiveFeed(GitHubCaller caller, const JobAddress& address, const JobServices& services,
           ReportProgress& saved);

  // `number` counts the step's lines, and `place` the job's.
  void add(const std::string& step_id, std::int64_t number, std::int64_t place,
           std::string_view text);
  // run() sends what is queued, if it can do so at once, and ends.
  void finish();
  // The same, but what is queued or added later is dropped.
  void abandon();
  Task<> run();

 private:
  // Lines that follow each other in one step.
  struct Message {
    std::string step_id;
    std::int64_t first_number = 0;
    Array lines;
    std::int64_t last_place = 0;
  };

  Task<bool> connect();
  [[nodiscard]] std::vector<Message> take_batch();
  Task<bool> flush();
  Task<bool> send(Value message);

  GitHubCaller caller_;
  std::string url_;
  std::string token_;
  std::function<Task<GitHubResult<>>(Value)> post_;
  ReportProgress& saved_;
  // The place up to which an earlier daemon has shown lines.
  std::int64_t shown_before_;
  std::optional<WebSocket> socket_;
  std::deque<Message> queue_;
  std::size_t queued_lines_ = 0;
  bool finished_ = false;
  bool abandoned_ = false;
  Notifier finishing_;
};

}  // namespace gpu_runner
