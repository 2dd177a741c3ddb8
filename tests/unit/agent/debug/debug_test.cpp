#include <gtest/gtest.h>

#include "agent/worker/debug/session/actor.hpp"
#include "agent/worker/debug/session/wait.hpp"
#include "protocol/value/json.hpp"

namespace gpu_runner::debug {
namespace {

using namespace std::chrono_literals;

TEST(DebugActor, OnlyThoseWhoCanPushAreTrusted) {
  struct Case {
    std::string_view event_name, rest;
    bool can_push, from_fork;
    bool names_rerun_starter = true;
  };
  constexpr Case cases[] = {
      {"push", R"("event": {})", true, false},
      {"issues", R"("event": {})", false, false},
      {"issues", R"("run_attempt": "2", "triggering_actor": "admin")", true, false},
      {"issues", R"("run_attempt": "2", "triggering_actor": "")", false, false},
      {"issues", R"("run_attempt": "2", "actor": "ann", "triggering_actor": "ann")", false, false,
       false},
      {"issues", R"("run_attempt": "2", "actor": "ann", "triggering_actor": "ann")", true, false},
      {"pull_request",
       R"("event": {"action": "synchronized", "pull_request": {"head": {"ref": "refs/pull/1/head", "repo": {"full_name": "a/b"}}}})",
       false, true},
      {"pull_request",
       R"("actor": "bob", "event": {"pull_request": {"user": {"login": "ann"}, "author_association": "MEMBER", "head": {"repo": {"full_name": "a/b"}}}})",
       false, false},
      {"issue_comment", R"("event": {"issue": {"number": 1, "pull_request": {}}})", false, true},
      {"pull_request", R"("event": {"pull_request": {"head": {"repo": null}}})", false, true},
      {"pull_request",
       R"("event": {"action": "synchronize", "pull_request":
          {"head": {"repo": {"full_name": "x/b"}}}})",
       false, true},
      {"pull_request",
       R"("event": {"action": "synchronize", "pull_request":
          {"head": {"repo": {"full_name": "a/b"}}}})",
       true, false},
      {"pull_request",
       R"("event": {"pull_request": {"author_association": "NONE",
          "head": {"repo": {"full_name": "a/b"}}}})",
       false, false},
      {"pull_request",
       R"("actor": "ann", "event": {"pull_request": {"user": {"login": "ann"}, "author_association": "MEMBER",
          "head": {"repo": {"full_name": "a/b"}}}})",
       true, false},
  };
  for (const auto& c : cases) {
    const std::string github =
        fmt::format(R"({{"repository": "a/b", "event_name": "{}", {}}})", c.event_name, c.rest);
    SCOPED_TRACE(github);
    Job job;
    job.origin.forge.names_rerun_starter = c.names_rerun_starter;
    job.contexts.set("github", parse_json(github).value());
    EXPECT_EQ(actor_can_push(job), c.can_push);
    EXPECT_EQ(is_from_fork(job), c.from_fork);
  }
}

TEST(DebugCountdown, EndsAtTheFirstLimit) {
  const DebugSettings spec{.idle_timeout = 15min,
                           .time_limit = 1h,
                           .extended_limit = 4h,
                           .park_after = 2min,
                           .park_for = 24h};
  const Countdown::Time start;
  Countdown countdown(spec, 10min, start, start + 3h);
  EXPECT_EQ(countdown.next_end().time, start + 10min);
  EXPECT_FALSE(countdown.may_park(start + 1min));
  EXPECT_TRUE(countdown.may_park(start + 2min));

  countdown.note_activity(start + 5min);
  EXPECT_EQ(countdown.next_end().time, start + 20min);
  EXPECT_FALSE(countdown.may_park(start + 6min));
  countdown.note_activity(start + 55min);
  EXPECT_EQ(countdown.next_end().time, start + 1h);

  EXPECT_EQ(countdown.extend(10h), 2h);
  EXPECT_EQ(countdown.next_end().time, start + 70min);
  EXPECT_EQ(countdown.extend(1min), 0min);
}

}  // namespace
}  // namespace gpu_runner::debug
