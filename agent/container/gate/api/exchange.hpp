// One request from a job, and the ways of answering it.
#pragma once

#include <functional>
#include <initializer_list>
#include <optional>

#include "agent/container/gate/engine.hpp"

namespace gpu_runner::gate {

class Exchange {
 public:
  // `prefix` is what the engine's names of the job's things start with. The job never sees it.
  Exchange(HttpStream& client, HttpHead head, const Engine& engine, std::string prefix);

  [[nodiscard]] const std::string& method() const { return head_.method; }
  // Unescaped, without the API version.
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string header(std::string_view name) const;
  [[nodiscard]] std::string parameter(std::string_view name) const;
  [[nodiscard]] bool flag(std::string_view name) const;
  [[nodiscard]] Query parameters(std::initializer_list<std::string_view> names) const;
  [[nodiscard]] HttpStream& client() { return client_; }
  // Null if there is none.
  [[nodiscard]] Answer<Value> json_body();

  // A target for the engine, in the client's API version.
  [[nodiscard]] std::string target(const std::string& path, const Query& query = {}) const;

  [[nodiscard]] Answer<> reply(int status, const Value& body = {});
  // Sends only the head; the caller writes the pieces of the body to client().
  [[nodiscard]] Result<> start_json();
  // Sends the engine a request with the client's method, and passes its answer on as it comes.
  [[nodiscard]] Answer<> forward(const std::string& target, const Value& body = {},
                                 HttpHeaders headers = {});
  // Likewise, and lets the engine take the connection over if the client asks for that.
  [[nodiscard]] Answer<> forward_attached(const std::string& target, const Value& body = {});
  // Passes on the answer to a request that has been sent, each piece through `edit` if that is set.
  // An answer that is a failure becomes the error.
  [[nodiscard]] Answer<> pass_answer(HttpStream& engine,
                                     const std::function<std::string(std::string_view)>& edit = {});

  // Ends the answer. Only now may a client go on, so a handler first notes what it has to. Says
  // whether the connection can take another request.
  [[nodiscard]] bool finish(const Answer<>& handled);

 private:
  enum class State { unanswered, streaming, answered, taken_over };

  [[nodiscard]] Answer<> hand_over(HttpStream& engine, const HttpHead& answer);

  HttpStream& client_;
  HttpHead head_;
  const Engine& engine_;
  std::string prefix_;
  std::string version_;
  std::string path_;
  Query query_;
  State state_ = State::unanswered;
};

}  // namespace gpu_runner::gate
