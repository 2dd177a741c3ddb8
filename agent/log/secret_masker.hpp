// Hides registered secrets in text.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/error.hpp"

namespace gpu_runner {

class SecretFinder;
struct Job;

// For one thread at a time, also where it is const.
class SecretMasker {
 public:
  SecretMasker();
  SecretMasker(SecretMasker&& other) noexcept;
  SecretMasker& operator=(SecretMasker&& other) noexcept;
  ~SecretMasker();

  // Also covers each trimmed line of `secret`, and the encoded forms of all of these. A blank
  // secret is ignored.
  void add(std::string_view secret);

  // Hides what the regular expression matches, and its own text. The text is hidden even if the
  // expression is refused, and the error does not quote it.
  Result<> add_pattern(std::string_view pattern);

  // Hits that overlap or touch become a single "***".
  [[nodiscard]] std::string mask(std::string_view text) const;

  // Gives `text` itself, without allocating, if it is clean; else a view of `storage`.
  [[nodiscard]] std::string_view mask(std::string_view text, std::string& storage) const;

  [[nodiscard]] bool finds_secret(std::string_view text) const;

  // `rest_start` is before `piece_end` only where hits overlap; the bytes between are hidden in
  // both parts.
  struct Cut {
    std::size_t piece_end = 0;
    std::size_t rest_start = 0;
  };

  // Where to divide the start of an unfinished line so that masking the parts hides all that
  // masking the whole would. Nothing until `text` is a few times as long as the longest secret.
  [[nodiscard]] std::optional<Cut> safe_cut(std::string_view text) const;

 private:
  std::unique_ptr<SecretFinder> finder_;
};

// The one list of what is secret in a job, for its log and for what the daemon says about it.
[[nodiscard]] SecretMasker masker_for(const Job& job);

// The ways in which tools encode a secret before they print it.

// `secret` itself and its encodings, each once and none empty.
[[nodiscard]] std::vector<std::string> secret_forms(std::string_view secret);

}  // namespace gpu_runner
