#include "protocol/job/job_json.hpp"

#include "protocol/expression/conversions.hpp"

namespace gpu_runner {

BOOST_DESCRIBE_STRUCT(TemplateEntry, (), (key, value))

Value to_value(const Template& source) {
  if (!source.present()) return {};
  Object encoded{{"kind", to_value(source.kind)},
                 {"value", source.value},
                 {"line", source.position.line},
                 {"column", source.position.column}};
  // JSON has no NaN or infinity.
  if (source.value.is_number()) encoded.set("number", to_text(source.value));
  if (!source.items.empty()) encoded.set("items", to_value(source.items));
  if (!source.entries.empty()) encoded.set("entries", to_value(source.entries));
  return encoded;
}

Result<> assign_from(const Value& encoded, Template& source) {
  const bool lost_number = encoded["value"].is_null() && encoded["number"].is_string();
  source = {.value = lost_number ? Value(to_number(encoded["number"])) : encoded["value"],
            .position = {static_cast<int>(encoded["line"].integer()),
                         static_cast<int>(encoded["column"].integer())}};
  if (encoded.is_null()) return {};
  if (!encoded["items"].is_null()) TRY(assign_from(encoded["items"], source.items));
  if (!encoded["entries"].is_null()) TRY(assign_from(encoded["entries"], source.entries));
  return assign_from(encoded["kind"], source.kind);
}

}  // namespace gpu_runner
