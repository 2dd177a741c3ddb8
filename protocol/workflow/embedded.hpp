// Finds and checks the expressions in a file's strings.
#pragma once

#include <map>
#include <string_view>

#include "protocol/workflow/errors.hpp"
#include "protocol/workflow/schema.hpp"

namespace gpu_runner {

// Its functions give an absent template where they have added a finding.
class EmbeddedExpressions {
 public:
  // `file_text` serves to point at a faulty expression inside a long string.
  explicit EmbeddedExpressions(std::string_view file_text);

  // A literal, an expression or `insert`. Text mixed with expressions becomes one format().
  [[nodiscard]] Template read(std::string_view text, Position position, schema::Names allowed,
                              Findings& findings);

  // The whole expression of an `if`, from what read() made of it.
  [[nodiscard]] Template condition(const Template& source, schema::Names allowed,
                                   Findings& findings);

 private:
  [[nodiscard]] Result<Expression> parse(std::string_view text, schema::Names allowed);
  [[nodiscard]] Position locate(std::string_view text, std::size_t offset, Position start) const;

  std::string_view file_text_;
  std::map<schema::Names, Scope> scopes_;
};

}  // namespace gpu_runner
