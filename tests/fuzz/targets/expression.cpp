// The input is the text inside ${{ }}. It also serves as a string literal and as JSON.
#include "protocol/expression/expression.hpp"

#include "protocol/expression/functions.hpp"
#include "protocol/value/json.hpp"
#include "support/text.hpp"
#include "tests/fuzz/harness/jobs.hpp"
#include "tests/fuzz/harness/target.hpp"

namespace gpu_runner::fuzz {
namespace {

std::string shown(const Result<Value>& result) {
  return result ? to_json(*result) : "error";
}

// The planner relies on context_paths() to know what an expression does not read.
Scope only_what_it_reads(const Expression& expression) {
  Scope scope{.functions = sample_scope().functions};
  for (const ContextPath& path : expression.context_paths()) {
    require(expression.uses_context(path.front()), "a context that is read is also used");
    scope.contexts.set(path.front(), sample_scope().contexts[path.front()]);
  }
  return scope;
}

void check_expression(std::string_view text) {
  const auto expression = Expression::parse(text, sample_scope());
  if (!expression) {
    require(expression.error().kind == ErrorKind::bad_input, "a syntax error is bad input");
    return;
  }
  const auto value = expression->evaluate(sample_scope());
  require_equal(shown(expression->evaluate(only_what_it_reads(*expression))), shown(value),
                "no other context counts");
  // Either may be refused for its depth or length.
  const auto negated = Expression::parse(fmt::format("!({})", text), sample_scope());
  if (!value || !negated) return;
  require(must(negated->evaluate(sample_scope())).boolean() != is_truthy(*value), "! negates");
}

void check_literal(std::string_view text) {
  const auto literal = evaluate_expression("'" + replace_all(text, "'", "''") + "'", {});
  require(literal || text.size() > 10'000, "any short text can be quoted");
  if (literal) require_equal(literal->string(), text, "a quoted text stays text");
}

void check_json(std::string_view text) {
  const auto value = expression_from_json(text);
  if (!value) return;
  const std::string compact = to_json(*value);
  require_equal(shown(parse_json(compact)), compact, "JSON reads as it was written");
  require_equal(shown(parse_json(to_json(*value, JsonLayout::indented))), compact,
                "the layout does not count");
  if (const auto written = expression_to_json(*value)) {
    // toJSON() rounds numbers, and the largest may then be too large to read.
    const auto read = expression_from_json(written->string());
    require(read ? read->kind() == value->kind() : contains(written->string(), "E+308"),
            "fromJSON() reads what toJSON() writes");
  }
}

void run(std::string_view input) {
  check_expression(input);
  check_literal(input);
  check_json(input);
}

const Target target("expression", run);

}  // namespace
}  // namespace gpu_runner::fuzz
