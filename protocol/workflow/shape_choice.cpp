#include "protocol/workflow/shape_choice.hpp"

#include <algorithm>
#include <set>

#include "support/text.hpp"

namespace gpu_runner {

using schema::Presence;
using schema::Property;
using schema::Rule;
using schema::Shape;

ShapeChoice::ShapeChoice(const Rule& rule, const YamlNode& mapping, Dialect dialect)
    : rule_(rule), mapping_(mapping), dialect_(dialect) {
  for (const auto& shape : rule.shapes) {
    candidates_.push_back(shape.get());
  }
  if (dialect == Dialect::github) return;
  // Gitea goes by the required keys, and passes over those that do not fit.
  auto complete = candidates_;
  std::erase_if(complete, [&](const Shape* shape) { return !missing_keys(*shape).empty(); });
  forgiving_ = !complete.empty();
  if (forgiving_) candidates_ = std::move(complete);
}

const Rule* ShapeChoice::take(std::string_view key) {
  const auto lacks_key = [&](const Shape* shape) { return find(*shape, key) == nullptr; };
  if (std::ranges::all_of(candidates_, lacks_key)) {
    return key.empty() ? nullptr : candidates_.front()->others.get();
  }
  if (std::erase_if(candidates_, lacks_key) > 0) deciding_key_ = key;
  return &find(*candidates_.front(), key)->rule;
}

bool ShapeChoice::is_required(const Rule& rule) const {
  return std::ranges::any_of(candidates_.front()->properties, [&](const Property& property) {
    return &property.rule == &rule && property.presence == Presence::required;
  });
}

bool ShapeChoice::ignores(std::string_view key) const {
  return forgiving_ && std::ranges::none_of(rule_.shapes, [&](const auto& shape) {
           const auto* property = find(*shape, key);
           return property != nullptr && property->presence == Presence::required;
         });
}

std::string ShapeChoice::complaint_about(std::string_view key) const {
  const auto complaint = fmt::format("Unexpected value '{}'", key);
  const auto has_key = [&](const auto& shape) { return find(*shape, key) != nullptr; };
  if (std::ranges::any_of(rule_.shapes, has_key)) {
    return fmt::format("{}; it cannot stand beside '{}'", complaint, deciding_key_);
  }
  if (key == "<<") return complaint + "; merge keys are not supported";
  std::vector<std::string> known;
  for (const auto* shape : candidates_) {
    for (const auto& property : shape->properties) {
      if (find(*shape, property.key) != nullptr) known.push_back(property.key);
    }
  }
  return complaint + did_you_mean(key, known);
}

std::vector<std::string> ShapeChoice::complaints() const {
  std::set<std::string> missing;
  for (const auto* shape : candidates_) {
    const auto keys = missing_keys(*shape);
    missing.insert(keys.begin(), keys.end());
  }
  std::vector<std::string> keys(missing.begin(), missing.end());
  if (candidates_.size() > 1 && !keys.empty()) {
    return {"There's not enough info to determine what you meant. Add one of these properties: " +
            join(keys, ", ")};
  }
  for (auto& key : keys) {
    key.insert(0, "Required property is missing: ");
  }
  return keys;
}

const Property* ShapeChoice::find(const Shape& shape, std::string_view key) const {
  // Some editors and authors write `ON`, from the days when it was a YAML boolean.
  if (equals_ignoring_case(key, "on")) key = "on";
  const auto found = std::ranges::find(shape.properties, key, &Property::key);
  if (found == shape.properties.end()) return nullptr;
  const bool hidden =
      found->rule.special == Rule::Special::gitea_only && dialect_ == Dialect::github;
  return hidden ? nullptr : &*found;
}

std::vector<std::string> ShapeChoice::missing_keys(const Shape& shape) const {
  std::vector<std::string> missing;
  for (const auto& property : shape.properties) {
    if (property.presence == Presence::required) missing.push_back(property.key);
  }
  for (std::size_t i = 0; i < mapping_.children.size(); i += 2) {
    const auto* property = find(shape, mapping_.children[i]->value.string());
    if (property != nullptr) std::erase(missing, property->key);
  }
  return missing;
}

}  // namespace gpu_runner
