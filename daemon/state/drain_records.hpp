// What the operator has drained, in STATE/drains. Every process on the state folder heeds it.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "protocol/value/value.hpp"
#include "support/files.hpp"

namespace gpu_runner {

// The subject of a drain is this, or the id of a card.
constexpr const char* whole_node = "node";

struct Drain {
  std::string reason;
  // RFC 3339.
  std::string since;

  bool operator==(const Drain&) const = default;
};

// By subject.
using DrainMap = std::map<std::string, Drain>;

// A record that cannot be read is a drain all the same.
[[nodiscard]] DrainMap load_drains(const fs::path& state_folder);
// It is on the disk when this returns, since a reboot is likely to follow. A subject that is
// drained already keeps its time, and its reason unless one is given.
[[nodiscard]] Result<> store_drain(const fs::path& state_folder, const std::string& subject,
                                   std::string_view reason);
[[nodiscard]] Result<> remove_drain(const fs::path& state_folder, const std::string& subject);

// {reason, since}, or null if the subject is not drained.
[[nodiscard]] Value describe_drain(const DrainMap& drains, const std::string& subject);

}  // namespace gpu_runner
