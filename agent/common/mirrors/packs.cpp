#include "agent/common/mirrors/packs.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <cstdio>

#include "support/text.hpp"

namespace gpu_runner {

std::vector<std::string> pack_names(const fs::path& mirror) {
  std::vector<std::string> names;
  for (const fs::path file : list_folder(mirror / "objects/pack")) {
    if (file.extension() == ".idx") names.push_back(file.stem());
  }
  return names;
}

std::vector<std::string> replaced_packs(const fs::path& mirror) {
  return split(trim(read_file(mirror / replaced_list).value_or("")), '\n');
}

std::vector<std::string> current_packs(const fs::path& mirror) {
  const auto replaced = replaced_packs(mirror);
  auto names = pack_names(mirror);
  std::erase_if(names, [&](const auto& name) { return std::ranges::count(replaced, name) != 0; });
  return names;
}

bool has_too_many_packs(const fs::path& mirror) {
  return current_packs(mirror).size() > most_packs;
}

bool has_replaced_packs(const fs::path& mirror) {
  return path_exists(mirror / replaced_list);
}

}  // namespace gpu_runner
