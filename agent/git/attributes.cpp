#include "agent/git/attributes.hpp"

#include "support/text.hpp"

namespace gpu_runner::git {

bool is_plain_name(std::string_view name) {
  return !name.empty() && name != "." && name != ".." && !contains(name, "/") &&
         !equals_ignoring_case(name, ".git");
}

Result<Conversion> conversion_by(git_repository* repository, const git_oid& file) {
  Blob blob;
  TRY(check(git_blob_lookup(blob.out(), repository, &file), "read a .gitattributes file"));
  const std::string_view text(static_cast<const char*>(git_blob_rawcontent(blob)),
                              git_blob_rawsize(blob));
  if (contains(text, "working-tree-encoding")) return Conversion::by_program;
  // On Linux "text" and "eol=lf" act only on the way in.
  return contains(text, "crlf") || contains(text, "ident") ? Conversion::by_library
                                                           : Conversion::none;
}

}  // namespace gpu_runner::git
