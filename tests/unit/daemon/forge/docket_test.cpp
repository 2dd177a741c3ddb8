#include "daemon/forge/docket.hpp"

#include <gmock/gmock.h>

#include "daemon/state/receipt.hpp"

namespace gpu_runner {
namespace {

using testing::IsEmpty;
using testing::SizeIs;

class Dockets : public testing::Test {
 protected:
  [[nodiscard]] const fs::path& state() const { return folder_.path(); }

  [[nodiscard]] Docket create(const std::string& content) const {
    return Docket::create(state(), "forge", content).value();
  }

  [[nodiscard]] std::vector<Docket> list() const { return Docket::list(state(), "forge"); }

 private:
  TempFolder folder_ = TempFolder::make().value();
};

TEST_F(Dockets, ComeBackToTheirOwnerInOrder) {
  ASSERT_TRUE(create("first").save_progress(7));
  std::ignore = create("second");
  const auto found = list();
  ASSERT_THAT(found, SizeIs(2));
  EXPECT_EQ(found[0].content().string(), "first");
  EXPECT_EQ(found[0].load_progress()->integer(), 7);
  EXPECT_TRUE(found[1].load_progress()->is_null());
  EXPECT_FALSE(found[0].is_from_earlier_boot());
  EXPECT_THAT(Docket::list(state(), "another forge"), IsEmpty());
}

TEST_F(Dockets, AReceiptNamesOneJobForGood) {
  const Docket docket = create("task");
  const JobFolder job(state() / "jobs/12");
  ASSERT_TRUE(write_receipt(docket.receipt("build"), job));
  EXPECT_TRUE(write_receipt(docket.receipt("build"), job));
  EXPECT_FALSE(write_receipt(docket.receipt("build"), JobFolder(state() / "jobs/13")));
  EXPECT_EQ(read_receipt(list().at(0).receipt("build"), state())->path(), job.path());
  EXPECT_FALSE(receipt_exists(docket.receipt("test")));

  ASSERT_TRUE(docket.remove());
  EXPECT_FALSE(receipt_exists(docket.receipt("build")));
  EXPECT_THAT(list(), IsEmpty());
}

TEST_F(Dockets, OneThatCannotBeReadIsLeftAsItIs) {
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
