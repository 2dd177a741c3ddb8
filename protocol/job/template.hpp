// A part of a workflow whose expressions are not evaluated yet.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "protocol/expression/expression.hpp"
#include "protocol/value/value.hpp"

namespace gpu_runner {

// Lines and columns count from 1; 0 means unknown.
struct Position {
  int line = 0;
  int column = 0;
};

struct TemplateEntry;

struct Template {
  enum class Kind {
    absent,      // the key was not given
    literal,     // `value` is null, a boolean, a number or a string
    expression,  // `value` is its text without ${{ }}; text mixed with expressions is one format()
    sequence,    // `items`
    mapping,     // `entries`
    insert,      // the key ${{ insert }}, whose value is merged into the mapping around it
  };

  Kind kind = Kind::absent;
  Value value;
  std::vector<Template> items;
  std::vector<TemplateEntry> entries;
  Position position;

  [[nodiscard]] bool present() const { return kind != Kind::absent; }
  // The value of a literal key of a mapping, in any letter case, or an absent template.
  [[nodiscard]] const Template& operator[](std::string_view key) const;
};

struct TemplateEntry {
  Template key;
  Template value;
};

[[nodiscard]] Template literal_template(Value value);
[[nodiscard]] Template expression_template(std::string text);

// Errors start with "(Line: L, Col: C): " where the position is known. Absent gives null.
[[nodiscard]] Result<Value> evaluate(const Template& source, const Scope& scope);

// Any scalar as text, absent as the empty text. A collection is an error.
[[nodiscard]] Result<std::string> evaluate_text(const Template& source, const Scope& scope);

// For `env`, `with` and `outputs`: a mapping whose values become strings.
[[nodiscard]] Result<Object> evaluate_text_map(const Template& source, const Scope& scope);

// These convert nothing: a string is an error. Absent gives `fallback`.
[[nodiscard]] Result<bool> evaluate_boolean(const Template& source, const Scope& scope,
                                            bool fallback);
[[nodiscard]] Result<double> evaluate_number(const Template& source, const Scope& scope,
                                             double fallback);

// A scalar as its author wrote it, with ${{ }} around its expressions.
[[nodiscard]] std::string display_text(const Template& source);

}  // namespace gpu_runner
