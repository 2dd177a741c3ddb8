// PCRE2's own limit counts steps for each starting position, which bounds nothing on a long line.
// A callout before every item can watch the clock, but is several times slower. So each pattern is
// compiled both ways, and the watched one takes the long lines and what the quick one gives up on.
#include "agent/log/regex.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <chrono>
#include <ctime>
#include <limits>
#include <optional>

#include "support/files.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr std::size_t longest_quick_text = 1024;
constexpr std::uint32_t most_quick_steps = 5000;
constexpr std::size_t largest_stack = 8 * mib;

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

PCRE2_SPTR bytes_of(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.begin());
}

// In .NET the hyphen of [\w-.] is an ordinary character, while PCRE2 sees a broken range. Outside
// brackets the added backslash changes nothing.
std::string escape_hyphens(std::string_view pattern) {
  std::string escaped;
  bool after_class = false;
  while (!pattern.empty()) {
    const std::string_view unit = pattern.substr(0, pattern.front() == '\\' ? 2 : 1);
    if (after_class && unit == "-") escaped += '\\';
    escaped += unit;
    after_class = unit.size() == 2 && contains("dDsSwW", unit.substr(1));
    pattern.remove_prefix(unit.size());
  }
  return escaped;
}

Result<Owned<pcre2_code>> compile_code(std::string_view pattern, std::uint32_t options) {
  const Owned<pcre2_compile_context> context(pcre2_compile_context_create(nullptr),
                                             pcre2_compile_context_free);
  pcre2_set_compile_extra_options(context.get(), PCRE2_EXTRA_BAD_ESCAPE_IS_LITERAL);
  options |= PCRE2_UTF | PCRE2_MATCH_INVALID_UTF | PCRE2_ALT_BSUX | PCRE2_DUPNAMES |
             PCRE2_MATCH_UNSET_BACKREF | PCRE2_NEVER_BACKSLASH_C;
  int error = 0;
  std::size_t offset = 0;
  Owned<pcre2_code> code(
      pcre2_compile(bytes_of(pattern), pattern.size(), options, &error, &offset, context.get()),
      pcre2_code_free);
  if (!code) {
    std::array<PCRE2_UCHAR, 256> reason{};
    pcre2_get_error_message(error, reason.data(), reason.size());
    return fail("{} at offset {}", reinterpret_cast<const char*>(reason.data()), offset);
  }
  // Where this fails, the interpreter runs.
  pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);
  return code;
}

// Processor time, so that a busy node does not make a pattern look slow.
class Stopwatch {
 public:
  explicit Stopwatch(std::chrono::milliseconds limit) : limit_(limit) {}

  static int on_callout(pcre2_callout_block* /*block*/, void* self) {
    return static_cast<Stopwatch*>(self)->expired() ? PCRE2_ERROR_CALLOUT : 0;
  }

 private:
  bool expired() {
    if (++calls_ % 512 != 0) return false;
    timespec time{};
    ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    const auto used = std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
    if (!start_) start_ = used;
    return used - *start_ > limit_;
  }

  std::chrono::milliseconds limit_;
  unsigned calls_ = 0;
  std::optional<std::chrono::nanoseconds> start_;
};

}  // namespace

struct Regex::Engine {
  Owned<pcre2_code> quick;
  Owned<pcre2_code> watched;
  Owned<pcre2_match_data> match{pcre2_match_data_create_from_pattern(quick.get(), nullptr),
                                pcre2_match_data_free};
  Owned<pcre2_match_context> context{pcre2_match_context_create(nullptr), pcre2_match_context_free};
  Owned<pcre2_jit_stack> stack{pcre2_jit_stack_create(32 * kib, largest_stack, nullptr),
                               pcre2_jit_stack_free};
  std::string_view text;
  std::chrono::milliseconds limit{};

  [[nodiscard]] Search run(const pcre2_code* code, std::size_t from, std::uint32_t steps) const {
    Stopwatch stopwatch(limit);
    pcre2_set_callout(context.get(), Stopwatch::on_callout, &stopwatch);
    pcre2_set_match_limit(context.get(), steps);
    const int status =
        pcre2_match(code, bytes_of(text), text.size(), from, 0, match.get(), context.get());
    if (status >= 0) return Search::found;
    return status == PCRE2_ERROR_NOMATCH ? Search::absent : Search::gave_up;
  }
};

Result<Regex> Regex::compile(std::string_view pattern) {
  const std::string escaped = escape_hyphens(pattern);
  TRY_ASSIGN(auto quick, compile_code(escaped, 0));
  TRY_ASSIGN(auto watched, compile_code(escaped, PCRE2_AUTO_CALLOUT));
  auto engine = std::make_unique<Engine>(Engine{std::move(quick), std::move(watched)});
  pcre2_jit_stack_assign(engine->context.get(), nullptr, engine->stack.get());
  pcre2_set_heap_limit(engine->context.get(), largest_stack / kib);
  return Regex(std::move(engine));
}

Regex::Regex(std::unique_ptr<Engine> engine) : engine_(std::move(engine)) {}
Regex::Regex(Regex&& other) noexcept = default;
Regex& Regex::operator=(Regex&& other) noexcept = default;
Regex::~Regex() = default;

Regex::Search Regex::search(std::string_view text, std::size_t from,
                            std::chrono::milliseconds limit) const {
  engine_->text = text;
  engine_->limit = limit;
  if (text.size() <= longest_quick_text) {
    const Search outcome = engine_->run(engine_->quick.get(), from, most_quick_steps);
    if (outcome != Search::gave_up) return outcome;
  }
  return engine_->run(engine_->watched.get(), from, std::numeric_limits<std::int32_t>::max());
}

std::string_view Regex::group(std::size_t number) const {
  if (number > group_count()) return {};
  const std::size_t* range = pcre2_get_ovector_pointer(engine_->match.get()) + 2 * number;
  if (range[0] == PCRE2_UNSET) return {};
  return engine_->text.substr(range[0], range[1] - range[0]);
}

std::size_t Regex::group_count() const {
  return pcre2_get_ovector_count(engine_->match.get()) - 1;
}

}  // namespace gpu_runner
