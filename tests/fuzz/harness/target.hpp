// What every fuzz target is made with.
#pragma once

#include <map>
#include <source_location>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "support/error.hpp"

namespace gpu_runner::fuzz {

using TargetFunction = void (*)(std::string_view input);

// By name: the targets that this program is linked with.
[[nodiscard]] std::map<std::string, TargetFunction>& targets();

// Each file in targets/ defines one, with the file's name.
struct Target {
  Target(const char* name, TargetFunction run) noexcept { targets().emplace(name, run); }
};

// Aborts unless it holds, which is how a fuzzer learns of a finding.
void require(bool holds, std::string_view property,
             std::source_location where = std::source_location::current());
void require_equal(std::string_view actual, std::string_view expected, std::string_view property,
                   std::source_location where = std::source_location::current());

// The value of a call that must not fail.
template <typename T>
T must(Result<T> result, std::source_location where = std::source_location::current()) {
  require(result.has_value(), result ? "" : result.error().message, where);
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

// An input of several parts has a line "~~~" between them. Missing parts are empty.
[[nodiscard]] std::vector<std::string_view> parts_of(std::string_view input, std::size_t least = 1);

// `bytes` in pieces of 1 to 16, whose sizes follow from the content.
[[nodiscard]] std::vector<std::string_view> chunks_of(std::string_view bytes);

}  // namespace gpu_runner::fuzz
