#include "daemon/state/drain_records.hpp"

#include <unistd.h>

#include "daemon/state/state_folder.hpp"
#include "protocol/value/json.hpp"
#include "support/text.hpp"
#include "support/time.hpp"

namespace gpu_runner {
namespace {

constexpr int drain_format = 1;
constexpr std::string_view suffix = ".json";
constexpr std::size_t longest_reason = 500;

fs::path file_of(const fs::path& state_folder, const std::string& subject) {
  return state_folder / "drains" / fmt::format("{}{}", subject, suffix);
}

Result<Drain> load_drain(const fs::path& file) {
  TRY_ASSIGN(const Value stored, load_document(file, drain_format));
  return Drain{stored["reason"].string(), stored["since"].string()};
}

}  // namespace

DrainMap load_drains(const fs::path& state_folder) {
  DrainMap drains;
  for (const std::string& name : list_folder(state_folder / "drains")) {
    if (!name.ends_with(suffix)) continue;
    const std::string subject = name.substr(0, name.size() - suffix.size());
    const auto drain = load_drain(file_of(state_folder, subject));
    drains[subject] = drain ? *drain : Drain{.reason = drain.error().message};
  }
  return drains;
}

Result<> store_drain(const fs::path& state_folder, const std::string& subject,
                     std::string_view reason) {
  const fs::path file = file_of(state_folder, subject);
  TRY(refuse_if_newer(file, drain_format));
  Drain drain = load_drain(file).value_or(Drain{"by the operator", to_rfc3339(now())});
  if (!reason.empty()) {
    drain.reason = replace_all(repair_utf8(utf8_prefix(reason, longest_reason)), "\n", " ");
  }
  TRY(make_folders(file.parent_path(), 0700));
  const Object stored{{"format", drain_format}, {"reason", drain.reason}, {"since", drain.since}};
  return replace_file(file, to_json(stored));
}

Result<> remove_drain(const fs::path& state_folder, const std::string& subject) {
  const fs::path file = file_of(state_folder, subject);
  TRY(refuse_if_newer(file, drain_format));
  if (::unlink(file.c_str()) == 0 || errno == ENOENT) return {};
  return fail_errno("cannot remove {}", file.string());
}

Value describe_drain(const DrainMap& drains, const std::string& subject) {
  const auto found = drains.find(subject);
  if (found == drains.end()) return {};
  return Object{{"reason", found->second.reason}, {"since", found->second.since}};
}

}  // namespace gpu_runner
