#include "daemon/forge/pending_job.hpp"

#include <unistd.h>

#include "daemon/loop/log.hpp"
#include "daemon/state/state_folder.hpp"
#include "support/crypto.hpp"
#include "support/host.hpp"
#include "support/time.hpp"

namespace gpu_runner {
namespace {

constexpr int pending_format = 1;
constexpr const char* pending_file = "docket.json";
constexpr const char* progress_file = "progress.json";
constexpr const char* receipt_prefix = "receipt-";

std::string file_name_for(std::string_view text) {
  return sha256_hex(text).substr(0, 24);
}

fs::path folder_of(const fs::path& state_folder, std::string_view owner) {
  return state_folder / "dockets" / file_name_for(owner);
}

}  // namespace

PendingJob::PendingJob(fs::path folder, Value content, bool is_from_earlier_boot)
    : folder_(std::move(folder)),
      content_(std::move(content)),
      is_from_earlier_boot_(is_from_earlier_boot) {}

Result<PendingJob> PendingJob::create(const fs::path& state_folder, std::string_view owner,
                                      Value content) {
  const auto id = fmt::format("{}-{}", now().time_since_epoch().count(), random_hex(4));
  fs::path folder = folder_of(state_folder, owner) / id;
  TRY(make_folders(folder, 0700));
  const auto stored = store_document(folder / pending_file, pending_format,
                                     {{"boot", boot_id()}, {"content", content}});
  if (!stored) {
    std::ignore = remove_tree(folder);
    return Failure(stored.error());
  }
  return PendingJob(std::move(folder), std::move(content), false);
}

std::vector<PendingJob> PendingJob::list(const fs::path& state_folder, std::string_view owner) {
  std::vector<PendingJob> all_pending;
  const fs::path parent = folder_of(state_folder, owner);
  for (const auto& id : list_folder(parent)) {
    const fs::path folder = parent / id;
    if (!path_exists(folder / pending_file)) {
      // Its making or its removal was cut short.
      std::ignore = remove_tree(folder);
    } else if (const auto stored = load_document(folder / pending_file, pending_format)) {
      all_pending.push_back(
          {folder, (*stored)["content"], (*stored)["boot"].string() != boot_id()});
    } else {
      log_error("a job cannot be reported: {}", stored.error().message);
    }
  }
  return all_pending;
}

Result<> PendingJob::remove_all(const fs::path& state_folder, std::string_view owner) {
  return remove_tree(folder_of(state_folder, owner));
}

std::string PendingJob::receipt(std::string_view name) const {
  return folder_ / (receipt_prefix + file_name_for(name));
}

std::vector<fs::path> PendingJob::receipts() const {
  std::vector<fs::path> found;
  for (const auto& name : list_folder(folder_)) {
    if (name.starts_with(receipt_prefix)) found.push_back(folder_ / name);
  }
  return found;
}

Result<Value> PendingJob::load_progress() const {
  if (!path_exists(folder_ / progress_file)) return Value();
  TRY_ASSIGN(const Value stored, load_document(folder_ / progress_file, pending_format));
  return stored["progress"];
}

Result<> PendingJob::save_progress(Value progress) const {
  return store_document(folder_ / progress_file, pending_format,
                        {{"progress", std::move(progress)}});
}

// The pending job goes first: without its receipts, its jobs would run again.
Result<> PendingJob::remove() const {
  const fs::path file = folder_ / pending_file;
  if (::unlink(file.c_str()) != 0 && errno != ENOENT) {
    return fail_errno("cannot remove {}", file.string());
  }
  return remove_tree(folder_);
}

}  // namespace gpu_runner
