// The fields of the schema that fill a pool's limits.
#pragma once

#include "config/schema.hpp"

namespace gpu_runner::fields {

[[nodiscard]] TextField disk_size(std::uint64_t& target);
[[nodiscard]] ListField devices(std::vector<std::string>& target);
[[nodiscard]] MapField ulimits(std::map<std::string, std::int64_t>& target);
[[nodiscard]] MapField variable_templates(std::map<std::string, std::string>& target);
[[nodiscard]] MapField file_templates(std::map<std::string, std::string>& target);

}  // namespace gpu_runner::fields
