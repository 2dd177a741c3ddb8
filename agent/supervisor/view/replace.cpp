#include "agent/supervisor/view/replace.hpp"

#include "agent/contract/paths.hpp"
#include "agent/supervisor/view/mount_point.hpp"

namespace gpu_runner {

Result<> cover_file(const fs::path& file, std::string_view content, mode_t mode) {
  const fs::path copy = fs::path(sandbox_provided) / file.filename();
  TRY(write_file(copy, content, mode));
  TRY_ASSIGN(const auto mount, DetachedMount::of(copy, MountAccess::read_only));
  return attach_anywhere(mount, file);
}

}  // namespace gpu_runner
