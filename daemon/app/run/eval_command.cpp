// `gpu-runner eval`: the value of one expression.
#include "agent/worker/steps/hash_files.hpp"
#include "daemon/app/commands.hpp"
#include "daemon/app/terminal.hpp"
#include "protocol/value/json.hpp"
#include "support/typed_text.hpp"

namespace gpu_runner {
namespace {

Result<Object> read_contexts(const std::string& file) {
  if (file.empty()) return Object();
  const auto text = read_typed_file(file);
  if (!text) return bad_input("--contexts: {}", text.error().message);
  const auto contexts = parse_json(*text);
  if (!contexts) return bad_input("--contexts: {}: {}", file, contexts.error().message);
  if (!contexts->is_object()) {
    return bad_input(
        R"(--contexts: {} must hold a JSON object, such as {{"matrix": {{"gpus": 2}}}})", file);
  }
  return contexts->object();
}

}  // namespace

Result<int> eval_command(const std::string& expression, const std::string& contexts_file) {
  Scope scope;
  TRY_ASSIGN(scope.contexts, read_contexts(contexts_file));
  std::error_code error;
  const fs::path folder = fs::current_path(error);
  if (error) return fail("cannot find the current folder: {}", error.message());
  scope.functions.push_back(hash_files_function(folder));
  TRY_ASSIGN(const Value value, evaluate_expression(expression, scope));
  print_json(value);
  return 0;
}

}  // namespace gpu_runner
