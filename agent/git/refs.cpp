#include "agent/git/refs.hpp"

#include <algorithm>

#include "agent/git/library.hpp"
#include "support/text.hpp"

namespace gpu_runner::git {

bool is_branch_or_tag(std::string_view name) {
  return name.starts_with(branch_prefix) || name.starts_with(tag_prefix);
}

bool is_full_ref_name(const std::string& name) {
  start_library();
  int valid = 0;
  return name.starts_with("refs/") && name.find('\0') == std::string::npos &&
         git_reference_name_is_valid(&valid, name.c_str()) == 0 && valid != 0;
}

Result<Refs> read_refs(git_repository* repository) {
  Handle<git_reference_iterator, git_reference_iterator_free> iterator;
  TRY(check(git_reference_iterator_new(iterator.out(), repository), "list the refs"));
  Refs refs;
  while (true) {
    Reference reference;
    const int next = git_reference_next(reference.out(), iterator);
    if (next == GIT_ITEROVER) return refs;
    TRY(check(next, "list the refs"));
    const git_oid* target = git_reference_target(reference);
    if (target != nullptr) refs.emplace(git_reference_name(reference), to_text(target));
  }
}

std::string packed_refs_text(const Refs& refs) {
  std::string text = "# pack-refs with: sorted \n";
  for (const auto& [name, id] : refs) {
    text += fmt::format("{} {}\n", id, name);
  }
  return text;
}

Refs parse_packed_refs(std::string_view text) {
  Refs refs;
  for (const std::string& line : split(text, '\n')) {
    if (line.find(' ') != GIT_OID_HEXSZ) continue;
    refs.emplace_hint(refs.end(), line.substr(GIT_OID_HEXSZ + 1), line.substr(0, GIT_OID_HEXSZ));
  }
  return refs;
}

Refs refs_starting_with(const Refs& refs, std::string_view start) {
  const auto first = refs.lower_bound(start);
  return {first, std::find_if(first, refs.end(),
                              [&](const auto& ref) { return !ref.first.starts_with(start); })};
}

}  // namespace gpu_runner::git
