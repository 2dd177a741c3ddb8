#include <gmock/gmock.h>

#include <random>

#include "daemon/forge/github/job/progress.hpp"
#include "daemon/loop/async.hpp"

namespace gpu_runner {
namespace {

using testing::ElementsAre;

struct CutLog {
  LogCursor cursor;
  std::string text;
  int last_blocks = 0;
};

Task<> cut_blocks(JournalReader& journal, LogExtent extent, std::size_t size, CutLog& log) {
  while (log.cursor.has_block(extent, size)) {
    const auto block = co_await log.cursor.read_block(journal, extent, size);
    EXPECT_FALSE(block.value().text.empty());
    log.text += block->text;
    log.last_blocks += block->is_last ? 1 : 0;
  }
}

Task<> skip(JournalReader& journal, LogExtent extent, std::uint64_t size, CutLog& log,
            bool& found) {
  found = co_await log.cursor.skip(journal, extent, size);
}

class GitHubProgress : public testing::Test {
 protected:
  void catch_up() {
    EXPECT_TRUE(journal.flush());
    while (progress.read_some(reader, [](const auto&, auto, auto) {})) {
    }
  }

  void cut(int step, std::size_t size, CutLog& log) {
    JournalReader own = JournalReader::open(path).value();
    const LogExtent extent = step == 0 ? progress.job_log() : progress.steps().at(step).log;
    run_loop([&](const Executor&) { return cut_blocks(own, extent, size, log); });
  }

  TempFolder folder = TempFolder::make().value();
  fs::path path = folder.path() / "journal";
  JournalWriter journal = JournalWriter::create(path).value();
  JournalReader reader = JournalReader::open(path).value();
  JobProgress progress{{{"guid", StepTraits{.type = "run"}}}, "job", now()};
};

TEST_F(GitHubProgress, InterleavedLogsComeOutWholeWhereverTheyAreCut) {
  // NOLINTNEXTLINE(bugprone-random-generator-seed): a failure must be repeatable.
  std::minstd_rand random(7);
  std::vector<CutLog> logs = {{LogCursor(0)}, {LogCursor(1)}, {LogCursor(2)}, {LogCursor(3)}};
  std::vector<std::string> wanted(logs.size(), "\xEF\xBB\xBF");
  journal.write(2, StepStarted{"two"});
  journal.write(3, StepStarted{"three"});
  const auto cut_all = [&] {
    for (std::size_t step = 0; step < logs.size(); ++step) {
      cut(static_cast<int>(step), 1 + (random() % 600), logs[step]);
    }
  };
  for (int line = 0; line < 1000; ++line) {
    const std::size_t step = random() % logs.size();
    const std::string text = std::to_string(line) + std::string(random() % 90, 'x');
    journal.write(static_cast<int>(step), LogLine{text}, Timestamp());
    wanted[0] += "1970-01-01T00:00:00.0000000Z " + text + "\n";
    wanted[std::max<std::size_t>(step, 1)] += "1970-01-01T00:00:00.0000000Z " + text + "\n";
    catch_up();
    if (random() % 10 == 0) cut_all();
  }
  progress.finish(Outcome::success);
  cut_all();
  for (std::size_t step = 0; step < logs.size(); ++step) {
    EXPECT_EQ(logs[step].text, wanted[step]) << step;
    EXPECT_EQ(logs[step].last_blocks, 1) << step;
  }
}

TEST_F(GitHubProgress, ALogGoesOnOnlyAfterALineBeforeItsLast) {
  for (const char* text : {"one", "two", "three"}) {
    journal.write(1, LogLine{text});
  }
  catch_up();
  progress.finish(Outcome::success);
  CutLog whole{LogCursor(1)};
  cut(1, mib, whole);
  const LogExtent extent = progress.steps().at(1).log;
  for (std::size_t size = 0; size < whole.text.size() + 50; ++size) {
    CutLog rest{LogCursor(1)};
    bool found = false;
    run_loop([&](const Executor&) { return skip(reader, extent, size, rest, found); });
    ASSERT_EQ(found, size > 0 && size < whole.text.size() && whole.text[size - 1] == '\n') << size;
    if (!found) continue;
    cut(1, mib, rest);
    EXPECT_EQ(rest.text, whole.text.substr(size));
  }
}

TEST_F(GitHubProgress, StepsThatTheJournalLeftOpenAreEnded) {
  journal.write(1, StepEnded{Outcome::success});
  journal.write(2, StepStarted{"running", "guid"});
  journal.write(3, StepPlanned{"planned"});
  catch_up();
  progress.finish(Outcome::cancelled);
  std::vector<Outcome> conclusions;
  for (const auto& [number, step] : progress.steps()) {
    conclusions.push_back(step.status.conclusion);
  }
  EXPECT_THAT(conclusions, ElementsAre(Outcome::success, Outcome::cancelled, Outcome::skipped));
}

TEST_F(GitHubProgress, AJournalCannotChooseIdsReopenStepsOrFillMemory) {
  journal.write(2, StepStarted{"first", "guid"});
  journal.write(2, StepEnded{Outcome::failure});
  journal.write(2, StepStarted{"renamed", "guid"});
  journal.write(2, StepEnded{Outcome::success});
  journal.write(3, StepStarted{"copy", "guid"});
  journal.write(4, StepStarted{"invented", "../elsewhere"});
  for (int number = 5; number < 5000; ++number) {
    journal.write(number, StepPlanned{"many"});
    journal.write(3, Annotation{.message = "many"});
  }
  catch_up();
  const auto& steps = progress.steps();
  EXPECT_EQ(steps.at(2).status.id, "guid");
  EXPECT_EQ(steps.at(2).status.name, "first");
  EXPECT_EQ(steps.at(2).status.conclusion, Outcome::failure);
  EXPECT_EQ(steps.at(3).status.id.size(), 36U);
  EXPECT_EQ(steps.at(4).status.id.size(), 36U);
  EXPECT_EQ(steps.at(3).status.annotations.size(), 30U);
  EXPECT_EQ(steps.size(), 4000U);
}

}  // namespace
}  // namespace gpu_runner
