#include "agent/supervisor/engine/proof.hpp"

#include <sys/stat.h>

#include "agent/common/engine/interface.hpp"
#include "agent/supervisor/engine/confinement.hpp"
#include "agent/supervisor/engine/store_process.hpp"
#include "protocol/value/json.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner::engine {
namespace {

// Emptied by a boot, and so by a new kernel.
constexpr std::string_view proofs_folder = "/run/gpu-runner-proofs";

Result<> try_sharing(const EntryPoints& entry, const HostSpec& spec, const Program& program) {
  const auto tried =
      run_in_store(spec, program.kind, {}, [&](const ImageStore&, const fs::path& scratch) {
        return entry.try_sample(program, scratch);
      });
  if (tried) return {};
  return fail("a trial with {} failed ({}); docs/images.md lists the engines that pass",
              program.path.string(), tried.error().message);
}

}  // namespace

Result<> prove_sharing(const EntryPoints& entry, const HostSpec& spec, const Program& program) {
  struct stat engine{};
  struct stat disk{};
  ::stat(program.path.c_str(), &engine);
  ::stat(spec.state_folder.c_str(), &disk);
  const fs::path proof = fs::path(proofs_folder) /
                         fmt::format("{}-{}-{}", engine.st_ino, engine.st_ctime, disk.st_dev);
  TRY(make_folders(proofs_folder, 0700));
  TRY_ASSIGN(const Fd turn, lock_file(proof.string() + ".lock"));
  if (const auto failure = read_file(proof)) {
    if (failure->empty()) return {};
    if (std::error_code ignored;
        fs::file_time_type::clock::now() - fs::last_write_time(proof, ignored) <
        std::chrono::minutes(1)) {
      return fail("{}", *failure);
    }
  }
  auto tried = try_sharing(entry, spec, program);
  std::ignore = replace_file(proof, tried ? "" : tried.error().message);
  return tried;
}

Result<> check_sharing(const EntryPoints& entry, HostSpec spec, Proof proof) {
  const auto program = find_engine(spec.containers.engine);
  if (!spec.sandbox.enabled || !program) return {};
  while (!path_exists(spec.state_folder) && spec.state_folder.has_relative_path()) {
    spec.state_folder = spec.state_folder.parent_path();
  }
  const auto checked = [&]() -> Result<> {
    TRY_ASSIGN(const TempFolder folder, TempFolder::make(spec.state_folder));
    spec.state_folder = folder.path();
    TRY(try_mapping(folder.path() / "mounts", make_owner_mapping({}, store_user(spec.sandbox))));
    return proof == Proof::fresh ? try_sharing(entry, spec, *program)
                                 : prove_sharing(entry, spec, *program);
  }();
  return checked ? checked : fail("{}", describe_no_sharing(checked.error().message));
}

}  // namespace gpu_runner::engine
