// The SQLite file of the history, STATE/history.db. Every call blocks.
#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "protocol/value/value.hpp"
#include "support/files.hpp"

struct sqlite3;

namespace gpu_runner::history {

// Several processes and threads may each have one. A newer format is refused, untouched.
class Database {
 public:
  [[nodiscard]] static Result<Database> open_or_create(const fs::path& state_folder);
  // Nothing if no job has ended there.
  [[nodiscard]] static Result<std::optional<Database>> open(const fs::path& state_folder);

  // Runs one statement with `values` as ?1, ?2 and so on, and gives its rows.
  [[nodiscard]] Result<std::vector<Array>> query(std::string_view sql, const Array& values = {});

 private:
  explicit Database(fs::path file);

  // Gives the file's format, which is 0 before its table is made.
  [[nodiscard]] Result<int> connect();
  [[nodiscard]] Result<> create_table();
  [[nodiscard]] Failure failure() const;

  fs::path file_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_;
};

}  // namespace gpu_runner::history
