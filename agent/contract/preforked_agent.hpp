// An agent that is started before its job is known, since loading the program and its libraries
// takes longer than all else in a job's start.
#pragma once

#include <optional>
#include <vector>

#include "agent/contract/exec.hpp"

namespace gpu_runner {

// Each preforked agent serves one job, so that no two jobs share a layout of memory. It knows no
// secret, and ends with the process that started it.
class PreforkedAgent {
 public:
  PreforkedAgent() { renew(); }
  PreforkedAgent(const PreforkedAgent&) = delete;
  PreforkedAgent& operator=(const PreforkedAgent&) = delete;
  ~PreforkedAgent() { dismiss(); }

  // Starts one if there is none. Jobs start without it too, so a failure is not reported.
  void renew();

  // The id of the job's agent, which is a child of this process. Nothing if no agent has come of
  // it, and none will.
  [[nodiscard]] std::optional<pid_t> take(const AgentStart& start);

 private:
  [[nodiscard]] Result<> send(const AgentStart& start) const;
  void dismiss();

  Fd socket_;
  Fd process_;
};

// In a preforked agent, this waits for the job and returns in the process that is to be its agent,
// with everything as exec_agent() leaves it. In any other agent it returns at once.
void wait_for_job_if_preforked();

}  // namespace gpu_runner
