// Finds out from a mapping's keys, one by one, which of a rule's shapes it has.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "protocol/workflow/schema.hpp"
#include "protocol/workflow/workflow.hpp"
#include "protocol/workflow/yaml.hpp"

namespace gpu_runner {

class ShapeChoice {
 public:
  ShapeChoice(const schema::Rule& rule, const YamlNode& mapping, Dialect dialect);

  // The rule for this key's value, or null if the key is out of place. Shapes without the key
  // drop out.
  [[nodiscard]] const schema::Rule* take(std::string_view key);

  // Whether `rule`, which take() gave, is that of a required key.
  [[nodiscard]] bool is_required(const schema::Rule& rule) const;

  // Whether the dialect passes over a key that is out of place.
  [[nodiscard]] bool ignores(std::string_view key) const;
  [[nodiscard]] std::string complaint_about(std::string_view key) const;

  // After the last key: what the mapping lacks.
  [[nodiscard]] std::vector<std::string> complaints() const;

 private:
  [[nodiscard]] const schema::Property* find(const schema::Shape& shape,
                                             std::string_view key) const;
  [[nodiscard]] std::vector<std::string> missing_keys(const schema::Shape& shape) const;

  const schema::Rule& rule_;
  const YamlNode& mapping_;
  Dialect dialect_;
  std::vector<const schema::Shape*> candidates_;
  bool forgiving_ = false;
  // The key that last ruled out a shape.
  std::string deciding_key_;
};

}  // namespace gpu_runner
