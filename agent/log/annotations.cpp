#include "agent/log/annotations.hpp"

#include <limits>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr int most_of_one_level = 10;
constexpr std::size_t most_characters = 4096;

struct Span {
  std::optional<int> start;
  std::optional<int> end;

  [[nodiscard]] bool is_usable() const { return start && *start <= *end; }
};

// Where only one side is given, it is also the other.
Span read_span(const Value& start_text, const Value& end_text) {
  const auto start = parse_position(start_text.string());
  const auto end = parse_position(end_text.string());
  return {start ? start : end, end ? end : start};
}

Annotation::Level level_of(WorkflowCommand::Kind kind) {
  if (kind == WorkflowCommand::Kind::warning) return Annotation::Level::warning;
  if (kind == WorkflowCommand::Kind::notice) return Annotation::Level::notice;
  return Annotation::Level::error;
}

std::string relative_file(fs::path file, const StepPaths& paths) {
  if (!file.is_absolute()) return file.string();
  if (paths.from_container) file = paths.from_container(file).value_or(file);
  if (!is_within(file, paths.workspace)) return file.string();
  return file.lexically_normal().lexically_relative(paths.workspace).string();
}

void hide_and_cut(std::string& text, const SecretMasker& masker) {
  text = masker.mask(text);
  std::size_t characters = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const bool starts_character = (static_cast<unsigned char>(text[at]) & 0xc0) != 0x80;
    if (starts_character && ++characters > most_characters) text.resize(at);
  }
}

}  // namespace

Annotation make_annotation(const WorkflowCommand& command, const StepPaths& paths) {
  const Object& properties = command.properties;
  Annotation annotation{.level = level_of(command.kind),
                        .message = command.data,
                        .title = properties["title"].string(),
                        .file = relative_file(properties["file"].string(), paths)};
  const Span lines = read_span(properties["line"], properties["endLine"]);
  if (!lines.is_usable()) return annotation;
  annotation.line = *lines.start;
  annotation.end_line = *lines.end;
  const Span columns = read_span(properties["col"], properties["endColumn"]);
  if (lines.start != lines.end || !columns.is_usable()) return annotation;
  annotation.column = *columns.start;
  annotation.end_column = *columns.end;
  return annotation;
}

std::optional<int> parse_position(std::string_view text) {
  const auto number = parse_integer(trim(text));
  if (!number || *number < 0 || *number > std::numeric_limits<int>::max()) return std::nullopt;
  return static_cast<int>(*number);
}

std::string_view log_tag(Annotation::Level level) {
  if (level == Annotation::Level::warning) return "##[warning]";
  return level == Annotation::Level::notice ? "##[notice]" : "##[error]";
}

std::optional<Annotation> AnnotationAllowance::admit(Annotation annotation,
                                                     const SecretMasker& masker, int log_line) {
  int& admitted = admitted_[static_cast<std::size_t>(annotation.level)];
  if (admitted == most_of_one_level || trim(annotation.message).empty()) return std::nullopt;
  ++admitted;
  hide_and_cut(annotation.message, masker);
  hide_and_cut(annotation.title, masker);
  hide_and_cut(annotation.file, masker);
  if (annotation.file.empty() && annotation.line == 0) {
    annotation.line = log_line;
    annotation.end_line = log_line;
  }
  return annotation;
}

}  // namespace gpu_runner
