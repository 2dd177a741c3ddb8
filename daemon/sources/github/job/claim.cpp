#include "daemon/sources/github/job/claim.hpp"

#include <unistd.h>

#include "protocol/value/json.hpp"
#include "support/crypto.hpp"

namespace gpu_runner {
namespace {

constexpr int record_version = 1;

fs::path claims_folder(const fs::path& state_folder) {
  return state_folder / "github-jobs";
}

fs::path record_file(fs::path stem) {
  return stem += ".json";
}

fs::path lock_path(fs::path stem) {
  return stem += ".lock";
}

}  // namespace

Result<JobClaim> JobClaim::create(const fs::path& state_folder, const ClaimRecord& record) {
  TRY(make_folders(claims_folder(state_folder), 0700));
  const fs::path stem = claims_folder(state_folder) / random_hex(8);
  TRY_ASSIGN(Fd lock, lock_file(lock_path(stem)));
  JobClaim claim(stem, std::move(lock));
  const auto written = claim.write(record);
  if (written) return claim;
  claim.remove();
  return Failure(written.error());
}

std::vector<JobClaim> JobClaim::take_orphans(const fs::path& state_folder) {
  std::vector<JobClaim> orphans;
  for (const fs::path name : list_folder(claims_folder(state_folder))) {
    if (name.extension() != ".json") continue;
    const fs::path stem = claims_folder(state_folder) / name.stem();
    auto lock = try_lock_file(lock_path(stem)).value_or(std::nullopt);
    if (!lock) continue;
    JobClaim claim(stem, std::move(*lock));
    if (path_exists(record_file(stem))) {
      orphans.push_back(std::move(claim));
    } else {
      // Its owner has completed it since the folder was listed.
      claim.remove();
    }
  }
  return orphans;
}

Result<ClaimRecord> JobClaim::read() const {
  const fs::path file = record_file(stem_);
  TRY_ASSIGN(const std::string text, read_file(file));
  const Value stored = parse_json(text).value_or(Value());
  if (!stored["format"].is_number()) return fail("{} is damaged; remove it", file.string());
  if (stored["format"].integer() > record_version) {
    return fail("{} was written by a newer gpu-runner", file.string());
  }
  ClaimRecord record{stored["forge_url"].string(), decode_job_address(stored["address"])};
  record.node_job = stored["node_job"].integer();
  if (const auto result = parse_outcome(stored["result"].string())) {
    record.completion =
        Completion{*result, stored["outputs"].object(), stored["environment_url"].string()};
  }
  return record;
}

Result<> JobClaim::write(const ClaimRecord& record) const {
  Object stored{{"format", record_version},
                {"forge_url", record.forge_url},
                {"node_job", record.node_job},
                {"address", encode_job_address(record.address)}};
  if (record.completion) {
    stored.merge({{"result", to_string(record.completion->result)},
                  {"outputs", record.completion->outputs},
                  {"environment_url", record.completion->environment_url}});
  }
  return replace_file(record_file(stem_), to_json(stored), 0600);
}

void JobClaim::remove() {
  ::unlink(record_file(stem_).c_str());
  ::unlink(lock_path(stem_).c_str());
  lock_.reset();
}

}  // namespace gpu_runner
