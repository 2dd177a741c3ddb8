#include "daemon/workflow/redactor.hpp"

namespace gpu_runner {

SecretMasker masker_for(const Job& base) {
  SecretMasker masker;
  for (const auto& [name, value] : base.contexts["secrets"].object()) {
    masker.add(value.string());
  }
  masker.add(base.contexts["github"]["token"].string());
  for (const auto& text : base.masks) {
    masker.add(text);
  }
  return masker;
}

Value masked(const Value& value, const SecretMasker& masker) {
  if (value.is_string()) return masker.mask(value.string());
  if (value.is_array()) {
    Array items = value.array();
    for (auto& item : items) {
      item = masked(item, masker);
    }
    return items;
  }
  if (!value.is_object()) return value;
  Object entries;
  for (const auto& [key, entry] : value.object()) {
    entries.set(key, masked(entry, masker));
  }
  return entries;
}

}  // namespace gpu_runner
