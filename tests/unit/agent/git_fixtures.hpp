// Repositories made by the git program, a loopback server for them, and a store without a sandbox.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "agent/common/mirrors/request.hpp"

namespace gpu_runner::git_fixtures {

// The value, or an exception that fails the test with the error's message.
template <typename T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

template <typename T>
std::string error_of(const Result<T>& result) {
  return result ? "(no error)" : result.error().message;
}

// Runs a bash script that must succeed, with a fixed git identity. Returns its trimmed output.
std::string sh(const fs::path& folder, const std::string& script);

// Every path below `folder` with its type, mode, link count, times and checksum.
std::string fingerprint(const fs::path& folder);

// Branches main (five commits, one a merge), main-old, feature and topic/a; the annotated tag v1
// and the plain tags v1.1 and feature; refs/pull/7/merge; an executable, a link, and attributes.
void make_sample_repository(const fs::path& folder);

struct Request {
  std::string target;
  // As sent, with the request line.
  std::string head;
  std::string body;

  [[nodiscard]] std::string header(const std::string& name) const;
};

struct Reply {
  int status = 200;
  std::string body;
  // Whole lines.
  std::string headers;
};

class LoopbackServer {
 public:
  using Handler = std::function<Reply(const Request&)>;

  explicit LoopbackServer(Handler handler);
  ~LoopbackServer();

  [[nodiscard]] const std::string& url() const { return url_; }
  [[nodiscard]] std::vector<Request> requests() const;

 private:
  void serve(const Fd& client);

  Handler handler_;
  Fd listener_;
  std::string url_;
  mutable std::mutex mutex_;
  std::vector<Request> requests_;
  std::thread thread_;
};

// Answers for the repositories below `root` with `git upload-pack`. An empty token lets anyone in.
Reply serve_git(const fs::path& root, const std::string& token, const Request& request);

class PlainStore : public Store {
 public:
  explicit PlainStore(fs::path state) : state_(std::move(state)) {}

  Result<StoreItem> fetch(const StoreRequest& request, const Progress& progress = {},
                          const StopCheck& should_stop = {}) override;

 private:
  fs::path state_;
};

}  // namespace gpu_runner::git_fixtures
