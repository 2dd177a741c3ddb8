// Sends a task's log to Gitea, from wherever Gitea has got to.
#pragma once

#include <cstdint>

#include "daemon/forge/gitea/task_log.hpp"
#include "protocol/gitea/client.hpp"

namespace gpu_runner {

class LogSender {
 public:
  // A resumed log is one that an earlier daemon may have sent rows of.
  enum class Start { fresh, resumed };

  // The client and the log must outlive it.
  LogSender(const GiteaClient& client, std::int64_t task, TaskLog& log, Start start)
      : client_(client), task_(task), log_(log), knows_place_(start == Start::fresh) {}

  // Sends until the log has caught up, or for about `limit`. False if a batch was not taken.
  Task<GiteaResult<bool>> send_for(Milliseconds limit);
  // The forge has taken a state, but not the rows. Says whether the log is now given up.
  bool count_refusal();

  // The forge has all of the log, or will take no more.
  [[nodiscard]] bool is_done() const { return given_up_ || log_.sealed(); }

 private:
  Task<GiteaResult<void>> find_place();
  Task<GiteaResult<bool>> send_batch(const LogBatch& batch);

  const GiteaClient& client_;
  std::int64_t task_;
  TaskLog& log_;
  // How many rows the forge has.
  bool knows_place_;
  std::int64_t most_acknowledged_ = 0;
  int refusals_ = 0;
  bool given_up_ = false;
};

}  // namespace gpu_runner
