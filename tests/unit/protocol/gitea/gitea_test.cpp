#include <gtest/gtest.h>

#include "protocol/gitea/client.hpp"
#include "protocol/gitea/task.hpp"
#include "protocol/value/json.hpp"
#include "tests/unit/outside_data.hpp"

namespace gpu_runner {
namespace {

TEST(GiteaError, IsClassifiedByTextCodeOrStatus) {
  using enum GiteaError::Kind;
  struct Case {
    int status;
    std::string code;
    std::string message;
    GiteaError::Kind want;
  };
  const Case cases[] = {
      {500, "unknown", "rpc error: code = Unauthenticated desc = unregistered runner",
       unregistered},
      {500, "unknown", "runner registration token not found", wrong_token},
      {500, "unknown", "update task: invalid runner for task", task_gone},
      {500, "unknown", "get task: resource does not exist", task_gone},
      {500, "unknown", "log file has been archived", log_sealed},
      {500, "unknown", "database is locked", transient},
      {400, "invalid_argument", "runner registration token not found", wrong_token},
      {400, "invalid_argument", "unmarshal message", rejected},
      {401, "unauthenticated", "", unregistered},
      {409, "already_exists", "", log_sealed},
      {413, "", "", rejected},
      {429, "", "", transient},
      {502, "", "", transient},
      {401, "", "unregistered runner", not_gitea},
      {301, "", "", not_gitea},
      {404, "", "", not_gitea},
  };
  for (const auto& c : cases) {
    const HttpResponse response{.status = c.status,
                                .body = to_json(Object{{"code", c.code}, {"message", c.message}})};
    EXPECT_EQ(classify_gitea_error(response).kind, c.want) << c.status << " " << c.message;
  }
}

Result<GiteaTask> read(std::string_view json) {
  return read_gitea_task(parse_json(json).value(), "https://inside");
}

TEST(GiteaTask, BecomesTheBaseOfAJob) {
  const auto task = read(R"({"workflowPayload": "am9iczoK",
    "context": {"repository": "o/r", "server_url": "https://forge/", "actor": "ann",
      "triggering_actor": "", "event_name": "workflow_dispatch", "gitea_runtime_token": "old",
      "forgejo_runtime_token": "jwt", "gitea_default_actions_url": "https://actions/",
      "event": {"inputs": {"n": "2"}, "repository": {"id": 7}, "sender": {"login": "bo", "id": 3}}},
    "needs": {"a": {"result": "RESULT_SKIPPED"}, "b": {"outputs": {"k": "v"}}},
    "secrets": {"S": "s"}})");
  const Job& job = task.value().base;
  EXPECT_EQ(task->workflow, "jobs:\n");
  EXPECT_EQ(task->inputs["n"].string(), "2");
  EXPECT_EQ(job.origin.repository_url, "https://inside/o/r");
  EXPECT_EQ(job.origin.actions_url, "https://actions");

  const Value& github = job.contexts["github"];
  EXPECT_EQ(github["server_url"].string(), "https://forge");
  EXPECT_EQ(github["triggering_actor"].string(), "ann");
  EXPECT_EQ(github["repository_id"].string(), "7");
  EXPECT_TRUE(github["actor_id"].is_null());
  EXPECT_TRUE(github["forgejo_runtime_token"].is_null());
  EXPECT_EQ(job.action_variables["ACTIONS_RUNTIME_TOKEN"].string(), "jwt");
  EXPECT_EQ(job.masks, std::vector<std::string>{"jwt"});
  EXPECT_EQ(to_json(job.contexts["needs"]), R"({"a":{"result":"skipped","outputs":{}},)"
                                            R"("b":{"result":"failure","outputs":{"k":"v"}}})");
  EXPECT_EQ(job.contexts["secrets"]["S"].string(), "s");
  EXPECT_TRUE(job.contexts["vars"].is_object());
}

TEST(GiteaTask, IsRefusedWithoutAWorkflowOrRepository) {
  for (const char* json : {"[]", R"({"workflowPayload": "!", "context": {"repository": "o/r"}})",
                           R"({"workflowPayload": "am9iczoK", "context": 5})"}) {
    EXPECT_FALSE(read(json)) << json;
  }
}

TEST(GiteaTask, IsReadFromEveryRecording) {
  const fs::path folder = outside_data() / "gitea-tasks";
  NEED_OUTSIDE_DATA(folder);
  ASSERT_FALSE(list_folder(folder).empty());
  for (const std::string& name : list_folder(folder)) {
    SCOPED_TRACE(name);
    const Value sent = parse_json(read_file(folder / name).value()).value()["task"];
    const GiteaTask task = read_gitea_task(sent, "https://inside").value();
    const Value& github = task.base.contexts["github"];
    EXPECT_NE(task.workflow.find(github["job"].string() + ":\n"), std::string::npos);
    EXPECT_EQ(github["server_url"].string() + "/", sent["context"]["server_url"].string());
    EXPECT_EQ(task.base.contexts["secrets"]["GITHUB_TOKEN"].string(), github["token"].string());
  }
}

}  // namespace
}  // namespace gpu_runner
