#include "daemon/state/newer_format.hpp"

#include "daemon/state/stored_document.hpp"

namespace gpu_runner {

Result<> refuse_if_newer(const fs::path& file, int newest) {
  const auto stored = load_document(file, newest);
  if (stored || stored.error().kind != ErrorKind::bad_input) return {};
  return fail("{}", stored.error().message);
}

}  // namespace gpu_runner
