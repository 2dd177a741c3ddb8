#include "tests/fuzz/harness/step_log.hpp"

#include "protocol/journal/format.hpp"
#include "support/text.hpp"
#include "tests/fuzz/harness/target.hpp"

namespace gpu_runner::fuzz {

LoggedStep::LoggedStep()
    : folder_(must(TempFolder::make())),
      job_(must(JournalWriter::create(folder_.path() / ".journal"))) {
  job_.hide(known_secret);
}

StepPaths LoggedStep::paths() const {
  return {workspace(), [this](const fs::path& path) -> std::optional<fs::path> {
            return is_within(path, workspace()) ? path : workspace() / path.relative_path();
          }};
}

std::string LoggedStep::checked_journal() {
  must(job_.flush());
  const auto lines = split(must(read_file(workspace() / ".journal")), '\n');
  std::string records;
  // Between the version line and the empty rest.
  for (std::size_t at = 1; at + 1 < lines.size(); ++at) {
    require(decode_record(lines[at]).has_value(), "the reader takes each record");
    records += lines[at].substr(lines[at].find(' ')) + "\n";
  }
  require(!contains(records, known_secret), "no secret reaches the journal");
  return replace_all(records, workspace().filename().string(), "WORKSPACE");
}

}  // namespace gpu_runner::fuzz
