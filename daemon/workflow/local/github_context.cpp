#include "daemon/workflow/local/github_context.hpp"

#include "support/text.hpp"

namespace gpu_runner {
namespace {

std::string owner_of(const LocalRepository& repository) {
  return repository.name.substr(0, repository.name.find('/'));
}

std::string web_url(const LocalRepository& repository) {
  return repository.server_url + "/" + repository.name;
}

// "refs/heads/a/b" gives "a/b", and "refs/pull/1/merge" gives "1/merge".
std::string short_name(std::string_view ref) {
  constexpr std::string_view refs = "refs/";
  if (!ref.starts_with(refs)) return std::string(ref);
  return std::string(ref.substr(ref.find('/', refs.size()) + 1));
}

Object repository_payload(const LocalRepository& repository) {
  const std::string owner = owner_of(repository);
  return {{"name", repository.name.substr(repository.name.find('/') + 1)},
          {"full_name", repository.name},
          {"owner", Object{{"login", owner}, {"name", owner}}},
          {"private", true},
          {"fork", false},
          {"html_url", web_url(repository)},
          {"clone_url", web_url(repository) + ".git"},
          {"default_branch", repository.default_branch}};
}

Object push_payload(const LocalRepository& repository) {
  const Object author{{"name", repository.author_name}, {"email", repository.author_email}};
  const Value commit = Object{{"id", repository.commit},
                              {"message", trim(repository.message)},
                              {"url", web_url(repository) + "/commit/" + repository.commit},
                              {"author", author},
                              {"committer", author}};
  return {{"ref", repository.ref},      {"before", std::string(repository.commit.size(), '0')},
          {"after", repository.commit}, {"created", false},
          {"deleted", false},           {"forced", false},
          {"base_ref", Value()},        {"commits", Array{commit}},
          {"head_commit", commit},      {"pusher", author}};
}

// From the current branch into the default one.
Object pull_request_payload(const LocalEvent& event) {
  const LocalRepository& repository = event.repository;
  const auto side = [&](const std::string& branch) {
    return Object{
        {"ref", branch}, {"sha", repository.commit}, {"repo", repository_payload(repository)}};
  };
  const Object pull_request{{"number", 1},
                            {"state", "open"},
                            {"title", repository.message.substr(0, repository.message.find('\n'))},
                            {"body", ""},
                            {"draft", false},
                            {"merged", false},
                            {"labels", Array()},
                            {"user", Object{{"login", event.actor}}},
                            {"head", side(short_name(repository.ref))},
                            {"base", side(repository.default_branch)}};
  return {{"action", "opened"}, {"number", 1}, {"pull_request", pull_request}};
}

Object default_payload(const LocalEvent& event) {
  Object payload;
  if (event.name == "push") payload = push_payload(event.repository);
  if (event.name.starts_with("pull_request")) payload = pull_request_payload(event);
  if (event.name == "workflow_dispatch") {
    payload = Object{{"ref", event.repository.ref}, {"workflow", event.workflow_path}};
  }
  payload.set("repository", repository_payload(event.repository));
  payload.set("sender", Object{{"login", event.actor}});
  return payload;
}

std::string event_ref(const LocalEvent& event, const Object& payload) {
  const Value& pull_request = payload["pull_request"];
  if (event.name == "pull_request_target" && pull_request["base"]["ref"].is_string()) {
    return "refs/heads/" + pull_request["base"]["ref"].string();
  }
  const auto number = std::max(pull_request["number"].integer(), payload["number"].integer());
  if (event.name.starts_with("pull_request") && number > 0) {
    return fmt::format("refs/pull/{}/merge", number);
  }
  const std::string& tag = payload["release"]["tag_name"].string();
  if (!tag.empty()) return "refs/tags/" + tag;
  const std::string& ref = payload["ref"].string();
  return ref.starts_with("refs/") ? ref : event.repository.ref;
}

}  // namespace

Object github_context(const LocalEvent& event) {
  const LocalRepository& repository = event.repository;
  const Object payload = event.payload ? *event.payload : default_payload(event);
  const std::string ref = event_ref(event, payload);
  const bool is_github = repository.server_url == "https://github.com";
  const std::string api = is_github ? "https://api.github.com" : repository.server_url + "/api";
  return {{"ref", ref},
          {"ref_name", short_name(ref)},
          {"ref_type", ref.starts_with("refs/tags/") ? "tag" : "branch"},
          {"ref_protected", false},
          {"head_ref", payload["pull_request"]["head"]["ref"].string()},
          {"base_ref", payload["pull_request"]["base"]["ref"].string()},
          {"sha", repository.commit},
          {"repository", repository.name},
          {"repository_id", "0"},
          {"repository_owner", owner_of(repository)},
          {"repository_owner_id", "0"},
          {"repository_visibility", "private"},
          {"repositoryUrl", web_url(repository) + ".git"},
          {"server_url", repository.server_url},
          {"api_url", is_github ? api : api + "/v3"},
          {"graphql_url", api + "/graphql"},
          {"run_id", event.run_id},
          {"run_number", "1"},
          {"run_attempt", "1"},
          {"retention_days", "90"},
          {"actor", event.actor},
          {"actor_id", "0"},
          {"triggering_actor", event.actor},
          {"secret_source", "Actions"},
          {"workflow", event.workflow},
          {"workflow_ref", fmt::format("{}/{}@{}", repository.name, event.workflow_path, ref)},
          {"workflow_sha", repository.commit},
          {"event_name", event.name},
          {"event", payload}};
}

}  // namespace gpu_runner
