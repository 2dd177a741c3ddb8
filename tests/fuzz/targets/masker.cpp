// The parts are a text, a pattern and up to four secrets. "@" in the text stands for the first.
#include <algorithm>
#include <chrono>
#include <iterator>

#include "agent/log/regex.hpp"
#include "agent/log/secret_masker.hpp"
#include "support/text.hpp"
#include "tests/fuzz/harness/target.hpp"

namespace gpu_runner::fuzz {
namespace {

using Texts = std::vector<std::string_view>;

std::vector<std::size_t> places_of(std::string_view part, std::string_view text) {
  std::vector<std::size_t> places;
  for (auto at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1)) {
    places.push_back(at);
  }
  return places;
}

std::vector<std::string> all_forms(std::string_view secret) {
  if (trim(secret).empty()) return {};
  std::vector<std::string> forms = secret_forms(secret);
  std::vector<std::string> parts = split(replace_all(secret, "\r", "\n"), '\n');
  parts.emplace_back(secret);
  for (const std::string& part : parts) {
    if (trim(part).empty() || trim(part) == secret) continue;
    std::ranges::move(secret_forms(trim(part)), std::back_inserter(forms));
  }
  return forms;
}

// The slow and obvious way.
std::string masked_plainly(std::string_view text, const Texts& secrets) {
  std::string hidden(text.size(), 'n');
  for (const std::string_view secret : secrets) {
    for (const std::string& form : all_forms(secret)) {
      for (const std::size_t at : places_of(form, text)) {
        hidden.replace(at, form.size(), form.size(), 'y');
      }
    }
  }
  std::string masked;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (hidden[at] == 'n') {
      masked += text[at];
    } else if (at == 0 || hidden[at - 1] == 'n') {
      masked += "***";
    }
  }
  return masked;
}

// The masker runs a pattern only on a text that has one of its required literals.
void check_pattern(std::string_view pattern, std::string_view text) {
  SecretMasker masker;
  if (trim(pattern).empty() || !masker.add_pattern(pattern)) return;
  const Regex regex = must(Regex::compile(pattern));
  const auto outcome = regex.search(text, 0, std::chrono::milliseconds(5));
  if (outcome != Regex::Search::found || regex.group(0).empty()) return;
  require(masker.finds_secret(text), "what the pattern matches is hidden");
}

// Lays the text across the place where an endless line is cut.
void check_cut(const SecretMasker& masker, std::string_view secret, std::string_view text) {
  constexpr std::size_t reach = 16 * 1024 + 4;
  if (trim(secret).empty() || text.size() > reach) return;
  std::string line(4 * reach, '.');
  line.replace(3 * reach - text.size() / 2, text.size(), text);
  const auto cut = masker.safe_cut(line);
  if (!cut) return;
  require(cut->rest_start > 0 && cut->rest_start <= cut->piece_end, "the cut loses nothing");
  for (const std::size_t at : places_of(secret, line)) {
    require(at + secret.size() <= cut->piece_end || at >= cut->rest_start, "no secret is cut");
  }
}

void run(std::string_view input) {
  Texts parts = parts_of(input, 3);
  parts.resize(std::min<std::size_t>(parts.size(), 6));
  const Texts secrets(parts.begin() + 2, parts.end());
  std::string text = replace_all(parts[0].substr(0, 256), "@", secrets.front());
  text.resize(std::min<std::size_t>(text.size(), 4096));
  SecretMasker masker;
  for (const std::string_view secret : secrets) {
    masker.add(secret);
  }
  require_equal(masker.mask(text), masked_plainly(text, secrets),
                "all forms and no more are hidden");
  check_pattern(parts[1], text);
  // It costs as much as a hundred other inputs.
  if (input.starts_with("long line")) check_cut(masker, secrets.front(), text);
}

const Target target("masker", run);

}  // namespace
}  // namespace gpu_runner::fuzz
