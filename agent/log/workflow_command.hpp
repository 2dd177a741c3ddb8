// Recognises the commands that a step prints: "::name key=value::data" and "##[name
// key=value]data".
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "protocol/value/value.hpp"

namespace gpu_runner {

struct WorkflowCommand {
  enum class Kind {
    add_mask,
    add_matcher,
    add_path,
    debug,
    echo,
    end_group,
    error,
    group,
    notice,
    remove_matcher,
    save_state,
    set_env,
    set_output,
    stop_commands,
    warning,
  };

  Kind kind = Kind::debug;
  // Strings, unescaped and never empty. Keys ignore letter case.
  Object properties;
  std::string data;
};

// Nothing for an ordinary line or an unknown name.
[[nodiscard]] std::optional<WorkflowCommand> parse_workflow_command(std::string_view line);

// Such as "add-mask".
[[nodiscard]] std::string_view to_string(WorkflowCommand::Kind kind);

// False for a token of stop-commands that is empty, a command's name or "pause-logging".
[[nodiscard]] bool is_safe_stop_token(std::string_view token);

// Whether `line` is the command that ends the stop-commands with this token.
[[nodiscard]] bool resumes_commands(std::string_view line, std::string_view token);

// The line with a backslash in each "##[start-action" and "##[end-action", which only the runner
// may write. Nothing if it has neither.
[[nodiscard]] std::optional<std::string> escape_action_markers(std::string_view line);

}  // namespace gpu_runner
