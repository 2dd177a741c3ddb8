#include "agent/log/secret_masker.hpp"

#include <algorithm>

#include "agent/log/secret_finder.hpp"
#include "agent/log/secret_forms.hpp"
#include "protocol/job/job.hpp"
#include "support/crypto.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// A pattern has no longest match. One that is longer than this may be cut.
constexpr std::size_t longest_protected_match = 16 * kib;

void add_forms(SecretFinder& finder, std::string_view secret) {
  for (auto& form : secret_forms(secret)) {
    finder.add_literal(std::move(form));
  }
}

// These travel as secrets, but hiding "true" would ruin the log.
bool is_debug_switch(std::string_view name) {
  return equals_ignoring_case(name, "ACTIONS_STEP_DEBUG") ||
         equals_ignoring_case(name, "ACTIONS_RUNNER_DEBUG");
}

}  // namespace

SecretMasker::SecretMasker() : finder_(std::make_unique<SecretFinder>()) {}
SecretMasker::SecretMasker(SecretMasker&& other) noexcept = default;
SecretMasker& SecretMasker::operator=(SecretMasker&& other) noexcept = default;
SecretMasker::~SecretMasker() = default;

void SecretMasker::add(std::string_view secret) {
  const std::string_view trimmed = trim(secret);
  if (trimmed.empty()) return;
  add_forms(*finder_, secret);
  if (trimmed != secret) add_forms(*finder_, trimmed);
  for (const auto& line : split(replace_all(trimmed, "\r", "\n"), '\n')) {
    const std::string_view part = trim(line);
    if (!part.empty() && part != trimmed) add_forms(*finder_, part);
  }
}

Result<> SecretMasker::add_pattern(std::string_view pattern) {
  if (trim(pattern).empty()) return {};
  add_forms(*finder_, pattern);
  const auto added = finder_->add_pattern(pattern);
  if (!added) return fail("cannot use a mask pattern: {}", added.error().message);
  return {};
}

std::string SecretMasker::mask(std::string_view text) const {
  std::string storage;
  return std::string(mask(text, storage));
}

std::string_view SecretMasker::mask(std::string_view text, std::string& storage) const {
  const auto& ranges = finder_->find(text);
  if (ranges.empty()) return text;
  storage.clear();
  std::size_t done = 0;
  for (const auto& range : ranges) {
    if (storage.empty() || range.begin > done) {
      storage.append(text.substr(done, range.begin - done)).append("***");
    }
    done = std::max(done, range.end);
  }
  return storage.append(text.substr(done));
}

bool SecretMasker::finds_secret(std::string_view text) const {
  return !finder_->find(text).empty();
}

// The cut is sought one secret's length before the end, where a secret that is still arriving
// cannot reach. If hits lie across that place, the rest starts with the first of them, and the
// piece ends with the last hit that starts earlier. So every hit is whole in one of the parts.
std::optional<SecretMasker::Cut> SecretMasker::safe_cut(std::string_view text) const {
  const std::size_t reach = std::max(finder_->longest_literal(), longest_protected_match) + 4;
  if (text.size() < 4 * reach) return std::nullopt;
  const std::size_t skipped = text.size() - 4 * reach;
  const std::string_view window = text.substr(skipped);
  const std::size_t wanted = utf8_prefix(window, 3 * reach).size();
  const auto& ranges = finder_->find(window);
  Cut cut{wanted, wanted};
  for (const auto& range : ranges) {
    const bool lies_across = range.end > wanted && range.begin + reach > wanted;
    if (lies_across) cut.rest_start = std::min(cut.rest_start, range.begin);
  }
  cut.piece_end = cut.rest_start;
  for (const auto& range : ranges) {
    if (range.begin < cut.rest_start && range.end <= wanted) {
      cut.piece_end = std::max(cut.piece_end, range.end);
    }
  }
  return Cut{skipped + cut.piece_end, skipped + cut.rest_start};
}

SecretMasker masker_for(const Job& job) {
  SecretMasker masker;
  for (const auto& [name, value] : job.contexts["secrets"].object()) {
    if (!is_debug_switch(name)) masker.add(to_text(value));
  }
  const std::string& token = job.contexts["github"]["token"].string();
  masker.add(token);
  if (!token.empty()) masker.add(to_base64("x-access-token:" + token));
  for (const auto& secret : job.masks) {
    masker.add(secret);
  }
  for (const auto& pattern : job.mask_patterns) {
    masker.add_pattern(pattern);
  }
  return masker;
}

}  // namespace gpu_runner
