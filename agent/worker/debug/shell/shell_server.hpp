// Gives each visitor of a job a shell in the current context, whether they come by ssh or `attach`.
#pragma once

#include <list>
#include <set>

#include "agent/worker/debug/shell/inbox.hpp"
#include "agent/worker/debug/shell/shell_command.hpp"
#include "agent/worker/debug/shell/terminal.hpp"

namespace gpu_runner::debug {

// For any number of threads. It makes no file until someone comes.
class ShellServer {
 public:
  struct Hooks {
    std::function<std::string()> banner;
    Inbox::Handler take_order;
  };
  using Clock = std::chrono::steady_clock;

  ShellServer(const JobFacts& facts, Place& sandbox, Hooks hooks);

  // The runner's own folder in the job, which containers have too.
  [[nodiscard]] Result<fs::path> folder();

  void set_context(ShellContext context);
  [[nodiscard]] ShellContext context() const;

  // Serves one connection of a client to its end.
  void receive(const Fd& socket);

  void note_traffic() { last_traffic_ = Clock::now(); }
  [[nodiscard]] Clock::time_point last_traffic() const { return last_traffic_; }
  // How many clients are connected, and how many have ever been.
  [[nodiscard]] int visitors() const { return visitors_; }
  [[nodiscard]] int visits() const { return visits_; }

  void tell_all(std::string_view line);
  // Gives commands a moment to finish, ends all shells, and kills what they have started.
  void dismiss_all(std::string_view farewell);
  // The same, and nobody is received any more.
  void close(std::string_view farewell);

 private:
  [[nodiscard]] Result<std::shared_ptr<Terminal>> seat(const Fd& socket, const Value& hello);
  [[nodiscard]] Result<std::unique_ptr<Interactive>> start(const Value& hello,
                                                           const fs::path& tools);
  [[nodiscard]] std::list<std::shared_ptr<Terminal>> terminals() const;

  const JobFacts& facts_;
  Place& sandbox_;
  Hooks hooks_;
  std::atomic<Clock::time_point> last_traffic_;
  std::atomic<int> visitors_ = 0;
  std::atomic<int> visits_ = 0;

  mutable std::mutex context_mutex_;
  ShellContext context_;

  mutable std::recursive_mutex mutex_;
  bool closed_ = false;
  fs::path folder_;
  // In the environment of all that visitors start, which is in one of places_.
  std::string mark_;
  std::set<Place*> places_;
  std::list<std::shared_ptr<Terminal>> terminals_;
  std::unique_ptr<Inbox> inbox_;
};

}  // namespace gpu_runner::debug
