// Carries a cancellation down from a run to its workflows, jobs and legs.
#pragma once

#include <functional>
#include <list>
#include <optional>
#include <string>

#include "daemon/queue/queue.hpp"

namespace gpu_runner {

struct Interruption {
  enum class Reach {
    by_condition,  // a job whose `if` still holds is spared
    every_job,
  };

  StopReason reason = StopReason::cancelled;
  Reach reach = Reach::by_condition;
  // For the reports of the jobs that it ends.
  std::string cause;
};

class Interrupter {
 public:
  using Handler = std::function<void(const Interruption&)>;

  // Calls its handler for each interruption from now on, while it lives.
  class Listener {
   public:
    Listener(Interrupter& source, Handler handler);
    Listener(const Listener&) = delete;
    Listener& operator=(const Listener&) = delete;
    ~Listener() { source_.handlers_.erase(place_); }

   private:
    Interrupter& source_;
    std::list<Handler>::iterator place_;
  };

  // Ignored unless it is more severe than the one before.
  void raise(Interruption interruption);
  [[nodiscard]] const std::optional<Interruption>& raised() const { return raised_; }

 private:
  std::optional<Interruption> raised_;
  std::list<Handler> handlers_;
};

}  // namespace gpu_runner
