#include "agent/contract/parked.hpp"

#include <gtest/gtest.h>

#include "protocol/job/trust.hpp"

namespace gpu_runner::debug {
namespace {

TEST(ParkedJob, ReopensWithTheStoresThatItHad) {
  const TempFolder folder = TempFolder::make().value();
  for (const char* script : {"1", "secrets.KEY"}) {
    Job job;
    job.contexts =
        Object{{"github", Object{{"repository_id", "4"}}}, {"secrets", Object{{"KEY", "k"}}}};
    job.flags.set(std::string(environment_flag), "production");
    job.steps = {Step{.script = expression_template(script)}};
    ASSERT_TRUE(
        write_parked_job(folder.path(), {.parking_record = describe_for_parking(job)}, Value()));
    const Job reopened = read_parked_job(folder.path()).value().job;
    EXPECT_EQ(repository_key(reopened), repository_key(job));
    EXPECT_EQ(readable_levels(reopened), readable_levels(job));
  }
}

TEST(ParkedJob, OfTheFirstReleaseCountsAsHavingUsedSecrets) {
  const TempFolder folder = TempFolder::make().value();
  ASSERT_TRUE(write_file(folder.path() / "job.json",
                         R"({"format": 1, "github": {"event": {"repository": {"id": 4}}}})"));
  const Job reopened = read_parked_job(folder.path()).value().job;
  EXPECT_EQ(store_level(reopened), "branch-secrets");
  EXPECT_EQ(reopened.contexts["github"]["repository_id"].integer(), 4);
}

}  // namespace
}  // namespace gpu_runner::debug
