#include "daemon/state/receipt.hpp"

#include <unistd.h>

namespace gpu_runner {
namespace {

fs::path id_in(const fs::path& receipt) {
  std::error_code ignored;
  return fs::read_symlink(receipt, ignored).filename();
}

}  // namespace

Result<> write_receipt(const fs::path& receipt, const JobFolder& folder) {
  const std::string id = folder.id();
  if (id_in(receipt) == id || ::symlink(id.c_str(), receipt.c_str()) == 0) return {};
  return fail_errno("cannot write {}", receipt.string());
}

std::optional<JobFolder> read_receipt(const fs::path& receipt, const fs::path& state_folder) {
  const fs::path id = id_in(receipt);
  if (id.empty()) return std::nullopt;
  return JobFolder(state_folder / "jobs" / id);
}

bool receipt_exists(const fs::path& receipt) {
  return !id_in(receipt).empty();
}

}  // namespace gpu_runner
