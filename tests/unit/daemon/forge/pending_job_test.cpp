#include "daemon/forge/pending_job.hpp"

#include <gmock/gmock.h>

#include "daemon/state/job_folder.hpp"

namespace gpu_runner {
namespace {

using testing::IsEmpty;
using testing::SizeIs;

class PendingJobs : public testing::Test {
 protected:
  [[nodiscard]] const fs::path& state() const { return folder_.path(); }

  [[nodiscard]] PendingJob create(const std::string& content) const {
    return PendingJob::create(state(), "forge", content).value();
  }

  [[nodiscard]] std::vector<PendingJob> list() const { return PendingJob::list(state(), "forge"); }

 private:
  TempFolder folder_ = TempFolder::make().value();
};

TEST_F(PendingJobs, ComeBackToTheirOwnerInOrder) {
  ASSERT_TRUE(create("first").save_progress(7));
  std::ignore = create("second");
  const auto found = list();
  ASSERT_THAT(found, SizeIs(2));
  EXPECT_EQ(found[0].content().string(), "first");
  EXPECT_EQ(found[0].load_progress()->integer(), 7);
  EXPECT_TRUE(found[1].load_progress()->is_null());
  EXPECT_FALSE(found[0].is_from_earlier_boot());
  EXPECT_THAT(PendingJob::list(state(), "another forge"), IsEmpty());
}

TEST_F(PendingJobs, AReceiptNamesOneJobForGood) {
  const PendingJob pending = create("task");
  const JobFolder job(state() / "jobs/12");
  ASSERT_TRUE(write_receipt(pending.receipt("build"), job));
  EXPECT_TRUE(write_receipt(pending.receipt("build"), job));
  EXPECT_FALSE(write_receipt(pending.receipt("build"), JobFolder(state() / "jobs/13")));
  EXPECT_EQ(read_receipt(list().at(0).receipt("build"), state())->path(), job.path());
  EXPECT_FALSE(receipt_exists(pending.receipt("test")));

  ASSERT_TRUE(pending.remove());
  EXPECT_FALSE(receipt_exists(pending.receipt("build")));
  EXPECT_THAT(list(), IsEmpty());
}

TEST_F(PendingJobs, OneThatCannotBeReadIsLeftAsItIs) {
  for (const std::string text : {R"({"format":2,"content":"task"})", R"({"format":1,"con)", ""}) {
    SCOPED_TRACE(text);
    const fs::path file = create("task").folder() / "docket.json";
    ASSERT_TRUE(write_file(file, text, 0600));
    EXPECT_THAT(list(), IsEmpty());
    EXPECT_EQ(read_file(file), text);
  }
}

}  // namespace
}  // namespace gpu_runner
