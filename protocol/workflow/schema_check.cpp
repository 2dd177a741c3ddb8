#include "protocol/workflow/schema_check.hpp"

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "protocol/workflow/embedded.hpp"
#include "protocol/workflow/yaml.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// Finds out from a mapping's keys, one by one, which of a rule's shapes it has.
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

using schema::Names;
using Kind = Template::Kind;
using Special = Rule::Special;

constexpr std::string_view no_expression_here =
    "A template expression is not allowed in this context";

// The literal as `rule` wants it. Any scalar can stand for its text.
std::optional<Value> fit(const Value& value, const Rule& rule) {
  if (rule.special == Special::anything || (value.is_null() && rule.null) ||
      (value.is_boolean() && rule.boolean) || (value.is_number() && rule.number)) {
    return value;
  }
  auto text = to_text(value);
  const bool refused =
      rule.text == Rule::Text::none || (rule.text == Rule::Text::not_empty && text.empty());
  if (refused && std::ranges::find(rule.words, text) == rule.words.end()) return std::nullopt;
  return text;
}

// What to write instead of `text`, starting with "; ".
std::string remedy(std::string_view text, const Rule& rule) {
  constexpr std::size_t most_words_to_list = 6;
  if (auto typo = did_you_mean(text, rule.words); !typo.empty()) return typo;
  std::vector<std::string> wanted;
  if (rule.boolean) wanted.emplace_back("true or false");
  if (rule.number) wanted.emplace_back("a number");
  if (rule.text != Rule::Text::none) wanted.emplace_back("a text that is not empty");
  if (rule.words.size() > most_words_to_list) {
    wanted.push_back(fmt::format("a name such as {}", rule.words.back()));
  } else if (!rule.words.empty()) {
    wanted.push_back(join(rule.words, ", "));
  }
  if (rule.item) wanted.emplace_back("a sequence");
  if (!rule.shapes.empty()) wanted.emplace_back("a mapping");
  return "; expected " + (wanted.empty() ? "no value" : join(wanted, " or "));
}

const Rule& any_collection() {
  static const Rule rule = schema::list_of(schema::anything()) | schema::map_of(schema::anything());
  return rule;
}

class Checker {
 public:
  Checker(EmbeddedExpressions& expressions, Dialect dialect, Findings& findings)
      : expressions_(expressions), dialect_(dialect), findings_(findings) {}

  // `names` are those of the enclosing rules.
  Template read(const YamlNode& node, const Rule& rule, Names names) {
    if (rule.special == Special::unread || rule.special == Special::gitea_only) return {};
    names |= rule.names;
    if (dialect_ == Dialect::github) return read_value(node, rule, names);
    if (names != 0 || rule.special == Special::gitea_evaluates) {
      names |= schema::names::all_contexts | schema::names::hash_files;
    }
    if (rule.special != Special::forge_only) return read_value(node, rule, names);
    Findings ignored;
    return Checker(expressions_, dialect_, ignored).read_value(node, rule, names);
  }

 private:
  Template read_value(const YamlNode& node, const Rule& rule, Names names) {
    if (node.kind == YamlNode::Kind::scalar) return read_scalar(node, rule, names);
    const Rule& form = rule.special == Special::anything ? any_collection() : rule;
    if (node.kind == YamlNode::Kind::sequence) return read_sequence(node, form, names);
    return read_mapping(node, form, names);
  }

  Template refuse(const YamlNode& node, std::string_view message) {
    findings_.add(node.position, message);
    return {};
  }

  Template parse(const YamlNode& scalar, Names names) {
    if (!scalar.value.is_string())
      return {.kind = Kind::literal, .value = scalar.value, .position = scalar.position};
    return expressions_.read(scalar.value.string(), scalar.position, names, findings_);
  }

  Template read_scalar(const YamlNode& node, const Rule& rule, Names names) {
    // YAML takes the start of `run: &cmd args` for an anchor, and a different command would run.
    if (rule.text == Rule::Text::script && !node.unused_anchor.empty() &&
        dialect_ == Dialect::github) {
      return refuse(node, fmt::format("Remove the anchor '{}', which no alias uses; if it is part "
                                      "of the command, put the command in quotes",
                                      node.unused_anchor));
    }
    Template result = parse(node, names);
    if (result.kind == Kind::insert) return refuse(node, "Unexpected value '${{ insert }}'");
    if (result.kind == Kind::expression && names == 0) return refuse(node, no_expression_here);
    if (result.kind == Kind::literal) result = fit_literal(std::move(result), rule);
    if (rule.text != Rule::Text::condition || !result.present()) return result;
    return expressions_.condition(result, names, findings_);
  }

  Template fit_literal(Template literal, const Rule& rule) {
    const auto text = to_text(literal.value);
    auto fitted = fit(literal.value, rule);
    if (!fitted && dialect_ != Dialect::github) {
      // For Gitea an empty value is as good as none, and its rewriting quotes scalars.
      if (text.empty()) return {};
      fitted = fit(plain_scalar(text), rule);
    }
    if (!fitted) {
      findings_.add(literal.position,
                    fmt::format("Unexpected value '{}'{}", text, remedy(text, rule)));
      return {};
    }
    literal.value = std::move(*fitted);
    return literal;
  }

  Template read_sequence(const YamlNode& node, const Rule& rule, Names names) {
    if (!rule.item) return refuse(node, "A sequence was not expected");
    Template sequence{.kind = Kind::sequence, .position = node.position};
    for (const auto& child : node.children) {
      auto item = read(*child, *rule.item, names);
      if (keeps(item)) sequence.items.push_back(std::move(item));
    }
    return sequence;
  }

  // A literal key is a string.
  Template read_key(const YamlNode& node, Names names) {
    if (node.kind == YamlNode::Kind::sequence)
      return refuse(node, "A sequence was not expected as a key");
    if (node.kind == YamlNode::Kind::mapping)
      return refuse(node, "A mapping was not expected as a key");
    Template key = parse(node, names);
    if (key.kind == Kind::literal) key.value = to_text(key.value);
    if (key.kind == Kind::literal || !key.present() || names != 0) return key;
    return refuse(node, no_expression_here);
  }

  // The keys of a mapping so far.
  struct Keys {
    ShapeChoice shapes;
    std::set<std::string> seen;
    bool any_computed = false;
  };

  // Null for a key that is dropped.
  const Rule* rule_for(const Template& key, const Rule& mapping, Keys& keys) {
    static const Rule anything = schema::anything();
    if (key.kind != Kind::literal) {
      keys.any_computed = true;
      const auto& shape = *mapping.shapes.front();
      return key.kind == Kind::expression && shape.properties.empty() ? shape.others.get()
                                                                      : &anything;
    }
    const auto& name = key.value.string();
    if (!keys.seen.insert(to_lower(name)).second) {
      findings_.add(key.position, fmt::format("'{}' is already defined", name));
      return nullptr;
    }
    const Rule* rule = keys.shapes.take(name);
    if (rule == nullptr && !keys.shapes.ignores(name) && !findings_.full()) {
      findings_.add(key.position, keys.shapes.complaint_about(name));
    }
    return rule;
  }

  Template read_mapping(const YamlNode& node, const Rule& rule, Names names) {
    if (rule.shapes.empty()) return refuse(node, "A mapping was not expected");
    Template mapping{.kind = Kind::mapping, .position = node.position};
    Keys keys{ShapeChoice(rule, node, dialect_)};
    for (std::size_t i = 0; i < node.children.size(); i += 2) {
      auto key = read_key(*node.children[i], names);
      const Rule* value_rule = key.present() ? rule_for(key, rule, keys) : nullptr;
      if (value_rule == nullptr) continue;
      auto value = read(*node.children[i + 1], *value_rule, names);
      if (!keeps(value) && value_rule->special != Special::forge_only &&
          keys.shapes.is_required(*value_rule)) {
        findings_.add(key.position, fmt::format("'{}' must not be empty", key.value.string()));
      }
      if (keeps(value)) mapping.entries.push_back({std::move(key), std::move(value)});
    }
    if (keys.any_computed) return mapping;
    for (const auto& complaint : keys.shapes.complaints()) {
      findings_.add(node.position, complaint);
    }
    return mapping;
  }

  // In a faulty file an absent value keeps its place, so that later checks do not miss it.
  [[nodiscard]] bool keeps(const Template& value) const {
    return value.present() || !findings_.empty();
  }

  EmbeddedExpressions& expressions_;
  Dialect dialect_;
  Findings& findings_;
};

}  // namespace

Template check_schema(const YamlNode& root, std::string_view text, const Rule& rule,
                      Dialect dialect, Findings& findings) {
  EmbeddedExpressions expressions(text);
  auto result = Checker(expressions, dialect, findings).read(root, rule, 0);
  if (!result.present() && findings.empty()) findings.add(root.position, "The file is empty");
  return result;
}

}  // namespace gpu_runner
