// Expected failures are return values: Result<T> holds a T or an Error.
#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <string>
#include <tl/expected.hpp>
#include <utility>

namespace gpu_runner {

// Decides the exit status when an error ends a command.
enum class ErrorKind {
  failed,     // an operation failed: exit status 1
  bad_input,  // usage, settings or a workflow are wrong: exit status 2
};

// `message` names the thing, the cause and, where there is one, the remedy.
struct Error {
  std::string message;
  ErrorKind kind = ErrorKind::failed;
};

template <typename T = void>
using Result = tl::expected<T, Error>;
using Failure = tl::unexpected<Error>;

template <typename... Args>
[[nodiscard]] Failure fail(fmt::format_string<Args...> format, Args&&... args) {
  return Failure(Error{fmt::format(format, std::forward<Args>(args)...)});
}

template <typename... Args>
[[nodiscard]] Failure bad_input(fmt::format_string<Args...> format, Args&&... args) {
  return Failure(Error{fmt::format(format, std::forward<Args>(args)...), ErrorKind::bad_input});
}

[[nodiscard]] std::string errno_text(int number);

// Like fail(), followed by ": " and the text of errno.
template <typename... Args>
[[nodiscard]] Failure fail_errno(fmt::format_string<Args...> format, Args&&... args) {
  const int number = errno;
  return fail("{}: {}", fmt::format(format, std::forward<Args>(args)...), errno_text(number));
}

}  // namespace gpu_runner

// TRY(call) returns the call's error to the caller. TRY_ASSIGN(auto x, call) also keeps its value.
// The CO_ forms do the same in a coroutine.
#define TRY(...) GPU_RUNNER_TRY(return, __VA_ARGS__)
#define CO_TRY(...) GPU_RUNNER_TRY(co_return, __VA_ARGS__)
#define TRY_ASSIGN(target, ...) \
  GPU_RUNNER_ASSIGN(return, GPU_RUNNER_JOIN(tried_, __LINE__), target, __VA_ARGS__)
#define CO_TRY_ASSIGN(target, ...) \
  GPU_RUNNER_ASSIGN(co_return, GPU_RUNNER_JOIN(tried_, __LINE__), target, __VA_ARGS__)

#define GPU_RUNNER_PASTE(a, b) a##b
#define GPU_RUNNER_JOIN(a, b) GPU_RUNNER_PASTE(a, b)
#define GPU_RUNNER_TRY(leave, ...)                              \
  do {                                                          \
    auto tried = (__VA_ARGS__);                                 \
    if (!tried) leave tl::unexpected(std::move(tried).error()); \
  } while (false)
#define GPU_RUNNER_ASSIGN(leave, name, target, ...)         \
  auto name = (__VA_ARGS__);                                \
  if (!name) leave tl::unexpected(std::move(name).error()); \
  target = std::move(*name)
