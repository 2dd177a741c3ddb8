// A step's wait for people: it keeps the time, and carries out their orders.
#pragma once

#include "agent/worker/debug/session/countdown.hpp"
#include "agent/worker/debug/session/session.hpp"
#include "agent/worker/debug/session/status.hpp"

namespace gpu_runner::debug {

struct Ending {
  enum class Kind { over, aborted, passed, parked };

  Kind kind = Kind::over;
  // A sentence for the log and the visitors.
  std::string reason;
};

struct WaitPlan {
  Situation situation;
  Milliseconds connect_timeout{};
  bool may_park = false;
  // Asked often. A reason that it gives ends the wait.
  std::function<std::string(bool entered)> reason_to_end;
  // Runs the step again, and says whether it passed. Empty if there is none. Meanwhile another
  // thread must ask the StopCheck, which waits a moment each time, until it says yes.
  std::function<bool(const Order&, Situation&, const StopCheck&)> retry;
};

class DebugWait {
 public:
  // `session` is null where only `attach` leads in.
  DebugWait(const DebugSettings& spec, WaitPlan plan, Countdown::Time latest, SessionState& state,
            ShellServer& shells, Session* session);

  [[nodiscard]] Ending keep();

 private:
  void observe();
  [[nodiscard]] std::optional<Ending> look_for_end();
  [[nodiscard]] std::optional<Ending> obey(const Order& order);
  [[nodiscard]] std::optional<Ending> retry(const Order& order);
  [[nodiscard]] std::optional<Ending> attend_retry();
  void extend(const Order& order);

  WaitPlan plan_;
  Countdown countdown_;
  SessionState& state_;
  ShellServer& shells_;
  Session* session_;
  int earlier_visits_;
  bool warned_ = false;
};

}  // namespace gpu_runner::debug
