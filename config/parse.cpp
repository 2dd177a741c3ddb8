#include "config/parse.hpp"

#include <toml++/toml.h>

#include <algorithm>
#include <map>

#include "config/schema.hpp"
#include "config/suggest.hpp"
#include "config/volumes.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

class SettingsReader {
 public:
  explicit SettingsReader(std::string_view file_name) : file_name_(file_name) {}
  // The schema points into this object.
  SettingsReader(const SettingsReader&) = delete;
  SettingsReader& operator=(const SettingsReader&) = delete;

  Result<Settings> read(std::string_view text) {
    try {
      read_document(toml::parse(text));
    } catch (const toml::parse_error& error) {
      complain(error.source(), fmt::format("not valid TOML: {}", error.description()));
    }
    if (mistakes_.empty()) return settings_;
    std::vector<std::string> lines;
    for (const auto& [at, message] : mistakes_) {
      lines.push_back(fmt::format("{}:{}:{}: {}", file_name_, at.line, at.column, message));
    }
    return bad_input("{}", join(lines, "\n"));
  }

 private:
  void complain(const toml::source_region& place, std::string message) {
    mistakes_.emplace(place.begin, std::move(message));
  }

  void read_document(const toml::table& document) {
    // First, because pools name them.
    const auto* volumes = document[volume_table].as_array();
    for (std::size_t index = 0; volumes != nullptr && index < volumes->size(); ++index) {
      read_volume((*volumes)[index]);
    }
    for (const auto& [key, node] : document) {
      if (&node == volumes) continue;
      if (std::ranges::find(schema_, key.str(), &Setting::table) == schema_.end()) {
        complain(key.source(), describe_unknown_key(schema_, "", key.str()));
      } else if (key.str() == pool_table && node.is_array()) {
        for (const auto& pool : *node.as_array()) {
          read_pool(pool);
        }
      } else if (key.str() != pool_table && key.str() != volume_table && node.is_table()) {
        read_table(key.str(), *node.as_table());
      } else {
        complain(key.source(), fmt::format("'{}' must be written as a table: {}", key.str(),
                                           table_heading(key.str())));
      }
    }
  }

  void read_pool(const toml::node& node) {
    if (!node.is_table()) return complain(node.source(), "a pool must be a table: [[pool]]");
    const auto& table = *node.as_table();
    const auto earlier_mistakes = mistakes_.size();
    pool_ = {};
    read_table(pool_table, table);
    // What follows would only repeat a mistake in other words.
    if (mistakes_.size() > earlier_mistakes) return;

    const auto has_this_name = [&](const PoolSettings& other) {
      return equals_ignoring_case(other.name, pool_.name);
    };
    if (pool_.name.empty()) {
      complain(table.source(), R"(this pool has no name; add a line such as name = "pair")");
    } else if (std::ranges::any_of(settings_.pools, has_this_name)) {
      complain(table.get("name")->source(),
               fmt::format("there is a pool named '{}' already; rename one of them", pool_.name));
    }
    if (!pool_.model.empty() && pool_.gpus == 0) {
      complain(table.get("model")->source(), "this pool has a model but no GPUs; set gpus");
    }
    if (const auto resolved = resolve_volumes(pool_, settings_.volumes); !resolved) {
      complain(table.get("volumes")->source(), resolved.error().message);
    }
    settings_.pools.push_back(pool_);
  }

  void read_volume(const toml::node& node) {
    if (!node.is_table()) return complain(node.source(), "a volume must be a table: [[volume]]");
    const auto earlier_mistakes = mistakes_.size();
    volume_ = {};
    read_table(volume_table, *node.as_table());
    const auto checked = check_volume(volume_, settings_.volumes);
    if (!checked && mistakes_.size() == earlier_mistakes) {
      complain(node.source(), checked.error().message);
    }
    settings_.volumes.push_back(volume_);
  }

  void read_table(std::string_view table_name, const toml::table& table) {
    for (const auto& entry : table) {
      const auto key = entry.first.str();
      const auto setting = std::ranges::find_if(
          schema_, [&](const Setting& row) { return row.table == table_name && row.key == key; });
      if (setting == schema_.end()) {
        complain(entry.first.source(), describe_unknown_key(schema_, table_name, key));
        continue;
      }
      const auto name = fmt::format("{}.{}", table_name, key);
      std::visit([&](const auto& field) { store(field, name, entry.second); }, setting->field);
    }
  }

  void check(const Result<>& stored, const std::string& name, const toml::node& node) {
    if (!stored) complain(node.source(), fmt::format("{} {}", name, stored.error().message));
  }

  void store(const FlagField& field, const std::string& name, const toml::node& node) {
    if (!node.is_boolean()) return check(fail("must be true or false"), name, node);
    *field.target = node.as_boolean()->get();
  }

  void store(const NumberField& field, const std::string& name, const toml::node& node) {
    if (!node.is_integer()) return check(fail("must be a whole number"), name, node);
    check(field.set(node.as_integer()->get()), name, node);
  }

  void store(const TextField& field, const std::string& name, const toml::node& node) {
    if (!node.is_string()) return check(fail("must be {}, in quotes", field.expected), name, node);
    check(field.set(node.as_string()->get()), name, node);
  }

  void store(const ListField& field, const std::string& name, const toml::node& node) {
    if (!node.is_array()) return check(fail(R"(must be a list: ["one", "other"])"), name, node);
    for (const auto& item : *node.as_array()) {
      store(TextField{field.add}, "each of " + name, item);
    }
  }

  void store(const NumberListField& field, const std::string& name, const toml::node& node) {
    if (!node.is_array()) return check(fail("must be a list: [1, 2]"), name, node);
    for (const auto& item : *node.as_array()) {
      store(NumberField{field.add}, "each of " + name, item);
    }
  }

  void store(const MapField& field, const std::string& name, const toml::node& node) {
    if (!node.is_table()) return check(fail("must be a table: [{}]", name), name, node);
    for (const auto& entry : *node.as_table()) {
      const std::string key(entry.first.str());
      const TextField value{[&](const std::string& text) { return field.add(key, text); }};
      const auto entry_name = fmt::format("{}.{}", name, key);
      if (const auto* number = entry.second.as_integer(); number && field.takes_numbers) {
        check(value.set(std::to_string(number->get())), entry_name, entry.second);
      } else {
        store(value, entry_name, entry.second);
      }
    }
  }

  std::string_view file_name_;
  Settings settings_;
  PoolSettings pool_;
  VolumeSettings volume_;
  std::vector<Setting> schema_ = settings_schema(settings_, pool_, volume_);
  std::multimap<toml::source_position, std::string> mistakes_;
};

void add_places(std::map<std::string, SettingPlace>& places, const std::string& name,
                const toml::node& node) {
  places[name] = {node.source().begin.line, node.source().begin.column};
  if (const auto* table = node.as_table()) {
    for (const auto& [key, value] : *table) {
      add_places(places, fmt::format("{}{}{}", name, name.empty() ? "" : ".", key.str()), value);
    }
  } else if (const auto* array = node.as_array()) {
    for (std::size_t index = 0; index < array->size(); ++index) {
      add_places(places, fmt::format("{}[{}]", name, index), (*array)[index]);
    }
  }
}

}  // namespace

Result<Settings> parse_settings(std::string_view text, std::string_view file_name) {
  return SettingsReader(file_name).read(text);
}

std::map<std::string, SettingPlace> find_setting_places(std::string_view text) {
  try {
    std::map<std::string, SettingPlace> places;
    add_places(places, "", toml::parse(text));
    return places;
  } catch (const toml::parse_error&) {
    return {};
  }
}

}  // namespace gpu_runner
