#include "support/regular_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

namespace gpu_runner {

Result<Fd> open_regular_file(const fs::path& path) {
  TRY_ASSIGN(Fd file, open_file(path, O_RDONLY | O_NONBLOCK | O_NOCTTY));
  struct stat status{};
  if (::fstat(file.get(), &status) != 0) return fail_errno("cannot examine {}", path.string());
  if (!S_ISREG(status.st_mode)) return fail("cannot read {}: not a regular file", path.string());
  return file;
}

Result<std::string> read_regular_file(const fs::path& path, std::size_t limit) {
  TRY_ASSIGN(const Fd file, open_regular_file(path));
  auto data = read_all(file.get(), limit);
  if (!data) return fail("cannot read {}: {}", path.string(), data.error().message);
  return data;
}

}  // namespace gpu_runner
