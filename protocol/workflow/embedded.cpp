#include "protocol/workflow/embedded.hpp"

#include <algorithm>

#include "protocol/workflow/errors.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr std::string_view opener = "${{";
constexpr std::string_view closer = "}}";
constexpr auto npos = std::string_view::npos;

// One ${{ }} of a string: where it starts and ends, and what it holds.
struct Span {
  std::size_t begin = 0;
  std::size_t end = npos;
  std::string_view expression;
};

Span span_at(std::string_view text, std::size_t begin) {
  const auto inside = begin + opener.size();
  bool quoted = false;
  for (auto i = inside; i < text.size(); ++i) {
    if (text[i] == '\'') quoted = !quoted;
    if (quoted || !text.substr(i).starts_with(closer)) continue;
    return {begin, i + closer.size(), trim(text.substr(inside, i - inside))};
  }
  return {begin};
}

// Only the last can be without an end.
std::vector<Span> find_spans(std::string_view text) {
  std::vector<Span> spans;
  for (auto at = text.find(opener); at != npos; at = text.find(opener, spans.back().end)) {
    spans.push_back(span_at(text, at));
  }
  return spans;
}

std::string escape_for_format(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    escaped.append(c == '\'' || c == '{' || c == '}' ? 2 : 1, c);
  }
  return escaped;
}

std::string as_format_call(std::string_view text, const std::vector<Span>& spans) {
  std::string pattern;
  std::string arguments;
  std::size_t done = 0;
  for (std::size_t i = 0; i < spans.size(); ++i) {
    pattern += escape_for_format(text.substr(done, spans[i].begin - done));
    pattern += fmt::format("{{{}}}", i);
    arguments += fmt::format(", {}", spans[i].expression);
    done = spans[i].end;
  }
  return fmt::format("format('{}{}'{})", pattern, escape_for_format(text.substr(done)), arguments);
}

// What is wrong with a span before its expression is even parsed.
std::string_view flaw_of(const Span& span) {
  if (span.end == npos) {
    return "The expression is not closed. An unescaped ${{ sequence was found, but the closing }} "
           "sequence was not found.";
  }
  if (span.expression.empty()) return "An expression was expected";
  if (span.expression == "insert") {
    return "The directive 'insert' is not allowed in this context. Directives are only supported "
           "when the entire value is an expression.";
  }
  return {};
}

Template placed(Template result, Position position) {
  result.position = position;
  return result;
}

}  // namespace

EmbeddedExpressions::EmbeddedExpressions(std::string_view file_text)
    : file_text_(showable_text(file_text)) {}

Template EmbeddedExpressions::read(std::string_view text, Position position, schema::Names allowed,
                                   Findings& findings) {
  const auto spans = find_spans(text);
  if (spans.empty()) return placed(literal_template(text), position);
  const bool alone = spans.front().begin == 0 && spans.front().end == text.size();
  if (alone && spans.front().expression == "insert") {
    return {.kind = Template::Kind::insert, .position = position};
  }
  std::size_t faults = 0;
  for (const auto& span : spans) {
    const auto flaw = flaw_of(span);
    const auto parsed = flaw.empty() ? parse(span.expression, allowed) : bad_input("{}", flaw);
    if (parsed && alone) {
      const auto literal = parsed->string_literal();
      return placed(
          literal ? literal_template(*literal) : expression_template(std::string(span.expression)),
          position);
    }
    if (parsed) continue;
    if (++faults > Findings::limit || findings.full()) break;
    findings.add(locate(text, span.begin, position), parsed.error().message);
  }
  if (faults > 0) return {};
  // The limits of an expression bind the call as a whole.
  auto call = as_format_call(text, spans);
  const auto whole = parse(call, allowed);
  if (whole) return placed(expression_template(std::move(call)), position);
  findings.add(position,
               "With its expressions this text is one format(): " + whole.error().message);
  return {};
}

Template EmbeddedExpressions::condition(const Template& source, schema::Names allowed,
                                        Findings& findings) {
  std::string text(trim(source.value.string()));
  if (text.empty()) text = "success()";
  const auto parsed = parse(text, allowed);
  if (!parsed) {
    findings.add(source.position, parsed.error().message);
    return {};
  }
  constexpr std::string_view status_functions[] = {"success", "failure", "cancelled", "always"};
  if (std::ranges::none_of(status_functions, [&](auto name) { return parsed->calls(name); })) {
    text = fmt::format("success() && ({})", text);
  }
  return placed(expression_template(std::move(text)), source.position);
}

Result<Expression> EmbeddedExpressions::parse(std::string_view text, schema::Names allowed) {
  if (!scopes_.contains(allowed)) scopes_[allowed] = schema::parsing_scope(allowed);
  return Expression::parse(text, scopes_[allowed]);
}

// Quotes and indentation shift a string against the file, but its Nth opener is the Nth there too.
Position EmbeddedExpressions::locate(std::string_view text, std::size_t offset,
                                     Position start) const {
  auto in_file = file_text_.find(opener, offset_of(file_text_, start));
  for (auto at = text.find(opener); at < offset && in_file != npos;
       at = text.find(opener, at + 1)) {
    in_file = file_text_.find(opener, in_file + 1);
  }
  if (in_file == npos) return start;
  // GitHub points at the start of the string, which serves while that is on the same line.
  const auto found = position_of(file_text_, in_file);
  return found.line == start.line ? start : found;
}

}  // namespace gpu_runner
