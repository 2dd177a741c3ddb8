// Makes the fields of the schema: each checks one value and stores it in `target`.
#pragma once

#include "config/schema.hpp"

namespace gpu_runner::fields {

using Check = Result<> (*)(std::string_view);

// The `get` of a field whose target is as the file has it.
template <typename T>
[[nodiscard]] auto reader(const T& target) {
  return [&target] { return target; };
}

[[nodiscard]] NumberField number(int& target, int least, int most);
[[nodiscard]] TextField text(std::string& target, Check check);
// The empty string stands for the default.
[[nodiscard]] TextField optional_text(std::string& target, Check check);
// An absolute path, "credential:NAME" for one of systemd's, or empty for none.
[[nodiscard]] TextField secret_file(std::string& target);
[[nodiscard]] ListField list(std::vector<std::string>& target, Check check);
// Each table that names it adds to it.
[[nodiscard]] ListField growing_list(std::vector<std::string>& target, Check check);
[[nodiscard]] NumberListField ports(std::vector<int>& target);
[[nodiscard]] ListField volume_names(std::vector<VolumeSettings>& target);
[[nodiscard]] TextField duration(std::chrono::milliseconds& target, std::chrono::milliseconds least,
                                 std::chrono::milliseconds most);
[[nodiscard]] TextField bytes(std::uint64_t& target);
[[nodiscard]] MapField variables(std::map<std::string, std::string>& target);

// One of `names`, which are in the order of the enum's values.
[[nodiscard]] TextField choice(std::vector<std::string> names, std::function<void(int)> store,
                               std::function<int()> load);
template <typename Enum>
[[nodiscard]] TextField choice(Enum& target, std::vector<std::string> names) {
  const auto store = [&target](int position) { target = Enum(position); };
  return choice(std::move(names), store, [&target] { return static_cast<int>(target); });
}

[[nodiscard]] TextField disk_size(std::uint64_t& target);
[[nodiscard]] ListField devices(std::vector<std::string>& target);
[[nodiscard]] MapField ulimits(std::map<std::string, std::int64_t>& target);
[[nodiscard]] MapField variable_templates(std::map<std::string, std::string>& target);
[[nodiscard]] MapField file_templates(std::map<std::string, std::string>& target);

}  // namespace gpu_runner::fields
