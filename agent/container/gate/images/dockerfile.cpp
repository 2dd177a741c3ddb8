#include "agent/container/gate/images/dockerfile.hpp"

#include <algorithm>
#include <set>

#include "agent/container/gate/judge/judge.hpp"
#include "support/text.hpp"

namespace gpu_runner::gate {
namespace {

constexpr std::string_view plain_instructions =
    " CMD ENTRYPOINT ENV EXPOSE HEALTHCHECK LABEL MAINTAINER SHELL STOPSIGNAL USER VOLUME WORKDIR ";

std::string take_word(std::string_view& text) {
  const auto end = std::min(text.find_first_of(" \t"), text.size());
  std::string word(text.substr(0, end));
  text = trim(text.substr(end));
  return word;
}

char escape_of(const std::vector<std::string>& lines) {
  for (const auto& line : lines) {
    if (!line.starts_with('#') || !contains(line, "=")) break;
    if (to_lower(replace_all(trim(line), " ", "")) == "#escape=`") return '`';
  }
  return '\\';
}

std::vector<std::string> join_continued(const std::vector<std::string>& lines, char escape) {
  std::vector<std::string> joined;
  bool continues = false;
  for (const auto& line : lines) {
    if (trim(line).empty() || trim(line).starts_with('#')) continue;
    if (!continues) joined.emplace_back();
    joined.back() += line.substr(0, line.find_last_not_of(" \t\r") + 1);
    continues = joined.back().ends_with(escape);
    if (continues) joined.back().pop_back();
  }
  return joined;
}

// $NAME, ${NAME}, ${NAME:-default} and ${NAME:+other}. Quotes are dropped.
std::string expand(std::string_view text, const Environment& variables) {
  constexpr std::string_view name_letters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
  std::string result(text.substr(0, 4 * kib));
  std::erase_if(result, [](char letter) { return letter == '"' || letter == '\''; });
  // From the right, so that inner ones come first.
  for (auto at = result.rfind('$'); at != std::string::npos && result.size() < 64 * kib;
       at = at == 0 ? std::string::npos : result.rfind('$', at - 1)) {
    const bool braced = result.compare(at, 2, "${") == 0;
    const auto start = at + (braced ? 2 : 1);
    const auto name_end = std::min(result.find_first_not_of(name_letters, start), result.size());
    const auto end = braced ? std::min(result.find('}', start), result.size()) : name_end;
    const auto found = variables.find(result.substr(start, name_end - start));
    std::string value = found == variables.end() ? "" : found->second;
    const std::string modifier = result.substr(name_end, end - name_end);
    if (modifier.starts_with(value.empty() ? ":-" : ":+")) value = modifier.substr(2);
    result.replace(at, end - at + (braced ? 1 : 0), value);
  }
  return result;
}

// The engines' parsers take quotes, escapes and further kinds of space apart within a flag.
bool is_plain_flag(std::string_view flag) {
  return std::ranges::all_of(flag, [](unsigned char letter) {
    return letter > ' ' && letter < 127 && letter != '"' && letter != '\'' && letter != '\\';
  });
}

class Rewriter {
 public:
  explicit Rewriter(const BuildTerms& terms) : terms_(terms) {}

  // The variables get their values back, which are meant for those who run the image.
  std::string without_gpus(const std::string& run) {
    std::string saving;
    std::string hiding = "ENV";
    std::string restoring = "ENV";
    for (const char* name : {"NVIDIA_VISIBLE_DEVICES", "AMD_VISIBLE_DEVICES"}) {
      const std::string kept = fmt::format("GPU_RUNNER_KEPT_{}", ++kept_);
      saving += fmt::format("ARG {}=${{{}}}\n", kept, name);
      hiding += fmt::format(" {}=void", name);
      restoring += fmt::format(" {}=${{{}}}", name, kept);
    }
    return fmt::format("{}{}\n{}\n{}", saving, hiding, run, restoring);
  }

  Answer<std::string> rewrite(std::string_view line) {
    const std::string instruction = to_upper(take_word(line));
    if (instruction == "FROM") return from(line);
    if (instruction == "COPY" || instruction == "ADD" || instruction == "RUN") {
      return with_flags(instruction, line);
    }
    if (instruction == "ONBUILD" && !contains(to_upper(line.substr(0, 7)), "ONBUILD") &&
        !contains(to_upper(line.substr(0, 4)), "FROM")) {
      TRY_ASSIGN(const std::string trigger, rewrite(line));
      return "ONBUILD " + trigger;
    }
    if (instruction == "ARG") {
      if (stages_ == 0) declare(line);
    } else if (!contains(plain_instructions, " " + instruction + " ")) {
      return deny(400,
                  "the Dockerfile has the unknown instruction {:.40}; here-documents need "
                  "BuildKit, which jobs cannot use",
                  instruction);
    }
    return fmt::format("{} {}", instruction, line);
  }

 private:
  void declare(std::string_view line) {
    while (!line.empty()) {
      const std::string word = take_word(line);
      const std::string name = word.substr(0, word.find('='));
      const auto given = terms_.arguments.find(name);
      if (given != terms_.arguments.end()) {
        globals_[name] = given->second;
      } else if (name != word) {
        globals_[name] = expand(word.substr(name.size() + 1), globals_);
      }
    }
  }

  Answer<std::string> source(const std::string& word) {
    std::string name = expand(word, globals_);
    if (names_.contains(to_lower(name))) return terms_.stage_prefix + to_lower(name);
    if (name == "scratch") return name;
    return terms_.image(name);
  }

  Answer<std::string> from(std::string_view line) {
    if (line.starts_with("--platform=")) take_word(line);
    TRY_ASSIGN(std::string text, source(take_word(line)));
    if (!line.empty()) {
      if (to_upper(take_word(line)) != "AS" || !is_plain_name(line)) {
        return deny(400, "in the Dockerfile, FROM must be followed by IMAGE or IMAGE AS NAME");
      }
      names_.insert(to_lower(line));
      text += " AS " + terms_.stage_prefix + to_lower(line);
    }
    ++stages_;
    return fmt::format("FROM {}\nLABEL {}", text, terms_.label);
  }

  Answer<std::string> with_flags(std::string text, std::string_view line) {
    const bool copies = text != "RUN";
    while (line.starts_with("--")) {
      std::string flag = take_word(line);
      const std::string name = flag.substr(0, flag.find('='));
      const std::string value = flag.substr(std::min(name.size() + 1, flag.size()));
      const bool known = name == "--from" || name == "--chown" || name == "--chmod";
      if (!copies || !known || !is_plain_flag(flag)) {
        return deny(400, "{:.40} in the Dockerfile needs BuildKit, which jobs cannot use", name);
      }
      const std::int64_t number = parse_integer(value).value_or(-1);
      if (name == "--from" && (number < 0 || number >= stages_ - 1)) {
        TRY_ASSIGN(const std::string chosen, source(value));
        flag = "--from=" + chosen;
      }
      text += " " + flag;
    }
    if (contains(line, "--") && !is_plain_flag(line.substr(0, 1)) && !line.starts_with('"')) {
      return deny(400, "in the Dockerfile, {} goes on with an unusual character", text);
    }
    return fmt::format("{} {}", text, line);
  }

  const BuildTerms& terms_;
  Environment globals_;
  std::set<std::string> names_;
  int stages_ = 0;
  int kept_ = 0;
};

}  // namespace

Answer<std::string> rewrite_dockerfile(std::string_view text, const BuildTerms& terms) {
  const auto lines = split(without_bom(text), '\n');
  const char escape = escape_of(lines);
  std::string result = escape == '`' ? "# escape=`\n" : "";
  Rewriter rewriter(terms);
  for (const auto& line : join_continued(lines, escape)) {
    TRY_ASSIGN(const std::string rewritten, rewriter.rewrite(trim(line)));
    if (trim(rewritten).ends_with(escape)) return deny(400, "the Dockerfile ends inside a line");
    if (terms.hides_gpus && rewritten.starts_with("ONBUILD RUN ")) {
      return deny(403, "this node's engine would give ONBUILD RUN all GPUs; use RUN");
    }
    const bool is_guarded = terms.hides_gpus && rewritten.starts_with("RUN ");
    result += (is_guarded ? rewriter.without_gpus(rewritten) : rewritten) + "\n";
  }
  return result;
}

}  // namespace gpu_runner::gate
