// The tasks of one registration, each from its fetch until the forge knows its end.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <utility>

#include "daemon/forge/gitea/request_key.hpp"
#include "daemon/forge/gitea/task_run.hpp"

namespace gpu_runner {

// It must be empty before it is destroyed.
class TakenTasks {
 public:
  TakenTasks(Executor executor, GiteaConnection& forge)
      : executor_(std::move(executor)),
        forge_(forge),
        request_key_(forge.state_folder, pending_job_owner(forge.registration)) {}

  // Goes on with those that an earlier daemon left, oldest first.
  Task<> resume();
  // For the next fetch.
  [[nodiscard]] RequestKey& request_key() { return request_key_; }
  // As for TaskRun. Renews the request key.
  void take(Value task, const Pool& pool, Reservation reservation);

  [[nodiscard]] bool empty() const { return tasks_.empty(); }
  [[nodiscard]] bool contains(std::int64_t id) const { return tasks_.contains(id); }
  // How many have no job that runs.
  [[nodiscard]] int idle() const;
  [[nodiscard]] bool has_one_on_its_way_to(const Pool& pool) const;
  [[nodiscard]] bool are_all_stored() const;

 private:
  void start(const std::shared_ptr<TaskRun>& task);
  Task<> see_through(std::shared_ptr<TaskRun> task);

  Executor executor_;
  GiteaConnection& forge_;
  RequestKey request_key_;
  std::map<std::int64_t, std::shared_ptr<TaskRun>> tasks_;
};

}  // namespace gpu_runner
