// The reader against outside data: the official parser's cases, and real projects' files.
#include <gmock/gmock.h>

#include "protocol/value/json.hpp"
#include "protocol/workflow/action_manifest.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"
#include "tests/unit/outside_data.hpp"
#include "tests/unit/protocol/workflow/reading.hpp"

namespace gpu_runner {
namespace {

using testing::HasSubstr;

class PublishedWorkflows : public testing::Test {
 protected:
  void SetUp() override { NEED_OUTSIDE_DATA(data_); }

  [[nodiscard]] std::string text(const fs::path& path) const {
    return read_file(data_ / path).value();
  }
  [[nodiscard]] Value json(const fs::path& path) const { return parse_json(text(path)).value(); }

  // Loads local calls from `root`, and leaves remote ones out.
  [[nodiscard]] WorkflowLoader loader_in(const fs::path& root) const {
    return
        [root = data_ / root](const ActionReference& file) -> Result<std::optional<std::string>> {
          if (file.kind == ActionReference::Kind::remote || !path_exists(root / file.path))
            return std::nullopt;
          return read_file(root / file.path);
        };
  }

  fs::path data_ = outside_data();
};

std::vector<std::string> job_keys(const Workflow& workflow) {
  std::vector<std::string> keys;
  keys.reserve(workflow.jobs.size());
  for (const auto& job : workflow.jobs) {
    keys.push_back(job.key);
  }
  return keys;
}

std::vector<std::string> parts_of(const std::string& text) {
  constexpr char separator = '\x1E';
  return split(replace_all(replace_all(text, "\r\n", "\n"), "\n---\n", {&separator, 1}), separator);
}

// Where the official parser gives a place, we give that place and start with its first sentence.
void expect_official_errors(const std::string& ours, const Value& expected) {
  for (const auto& error : expected["errors"].array()) {
    const std::string& message = error["Message"].string();
    const auto place = message.find("(Line: ");
    if (place == std::string::npos) continue;
    const auto end = message.find("): ", place);
    const auto numbers = replace_all(message.substr(place + 7, end - place - 7), ", Col: ", ":");
    const auto sentence = message.substr(end + 3, message.find(". ", end) - end - 3);
    EXPECT_THAT(ours, HasSubstr(fmt::format(":{}: {}", numbers, sentence)));
  }
}

// A token is plain JSON, or an object when it carries its position.
std::string token_text(const Value& token) {
  if (!token.is_object()) return token.string();
  return token["expr"].is_string() ? token["expr"].string() : token["lit"].string();
}

void expect_official_job(const JobDefinition& job, const Value& expected) {
  EXPECT_EQ(job.condition, token_text(expected["if"]));
  const Array& steps = expected["steps"].array();
  ASSERT_EQ(job.steps.size(), steps.size());
  for (std::size_t i = 0; i < steps.size(); ++i) {
    EXPECT_EQ(job.steps[i].id, token_text(steps[i]["id"]));
    EXPECT_EQ(job.steps[i].condition, token_text(steps[i]["if"]));
    EXPECT_EQ(job.steps[i].script.value.string(), token_text(steps[i]["run"]));
  }
}

TEST_F(PublishedWorkflows, OfficialCasesGetTheOfficialVerdict) {
  const Value index = json("workflow-reader/index.json");
  int count = 0;
  for (const auto& [name, verdict] : index.object()) {
    // The special options lower limits or grants, so what passes with them passes without.
    const bool special = !verdict["special_options"].array().empty();
    if (special && !verdict["valid"].boolean()) continue;
    ++count;
    SCOPED_TRACE(name);
    const auto parts = parts_of(text("workflow-reader/" + name));
    CalledFiles files;
    for (std::size_t i = 2; i + 2 < parts.size(); i += 2) {
      files[parts[i]] = parts[i + 1];
    }
    const auto workflow = read_with_calls(parts[1], loader_of(files));
    const Value expected = parse_json(parts.back()).value();
    EXPECT_EQ(workflow.has_value(), verdict["valid"].boolean()) << errors_of(workflow);
    if (!workflow) {
      expect_official_errors(errors_of(workflow), expected);
      continue;
    }
    EXPECT_EQ(job_keys(*workflow), verdict["job_ids"].strings());
    const Array& jobs = expected["jobs"].array();
    for (std::size_t i = 0; !special && i < jobs.size(); ++i) {
      expect_official_job(workflow->jobs.at(i), jobs[i]);
    }
  }
  EXPECT_GT(count, 100);
}

TEST_F(PublishedWorkflows, RealWorkflowsAreAcceptedInEveryFileDialect) {
  const Value index = json("real-workflows/expected.json");
  ASSERT_FALSE(index.object().empty());
  for (const auto& [path, verdict] : index.object()) {
    SCOPED_TRACE(path);
    const auto loader = loader_in("real-workflows/" + split(path, '/').front());
    for (const auto dialect : {Dialect::github, Dialect::gitea_file}) {
      const auto workflow = read_with_calls(text("real-workflows/" + path), loader, dialect);
      EXPECT_EQ(errors_of(workflow), "");
      EXPECT_EQ(job_keys(workflow.value_or(Workflow())), verdict["jobs"].strings());
    }
  }
}

TEST_F(PublishedWorkflows, RealActionsAreAccepted) {
  int count = 0;
  for (const auto& entry : fs::recursive_directory_iterator(data_ / "real-workflows")) {
    if (entry.path().stem() != "action") continue;
    const auto manifest =
        read_action_manifest(entry.path().string(), read_file(entry.path()).value());
    EXPECT_TRUE(manifest) << manifest.error().message;
    ++count;
  }
  EXPECT_GT(count, 0);
}

TEST_F(PublishedWorkflows, OfTheGpuWorkflowsOnlyAnEmptyOnIsRefused) {
  for (const std::string name :
       {"zoom-wheel", "therock-ci-linux", "therock-release-windows", "sfast-wheels-build"}) {
    EXPECT_EQ(errors_of(read_workflow(name, text("gpu-workflows/" + name + ".yml"))), "");
  }
  const auto broken = text("gpu-workflows/torch-mlir-build-and-test.yml");
  EXPECT_THAT(errors_of(read_workflow("f", broken)),
              testing::StartsWith("f:4:4: Unexpected value ''"));
  EXPECT_EQ(errors_of(read_workflow("f", replace_all(broken, "\non:", "\non: push"))), "");
}

TEST_F(PublishedWorkflows, BehaviourCasesAreRefusedOnlyWhereInvalid) {
  const Value index = json("behaviour/expected.json");
  ASSERT_FALSE(index.object().empty());
  for (const auto& [name, verdict] : index.object()) {
    const fs::path root = "behaviour/" + name;
    const auto workflow =
        read_with_calls(text(root / verdict["workflow"].string()), loader_in(root));
    EXPECT_EQ(!workflow, verdict["invalid"].boolean()) << name << ": " << errors_of(workflow);
  }
}

TEST_F(PublishedWorkflows, GiteaTasksHoldOneJobEach) {
  for (const std::string name : {"matrix-needs-job", "push-container-job", "reusable-caller-job"}) {
    const auto payload = json("gitea-tasks/" + name + ".json")["task"]["workflowPayload"].string();
    const auto workflow = read_workflow(name, from_base64(payload).value(), Dialect::gitea_task);
    ASSERT_EQ(errors_of(workflow), "");
    EXPECT_EQ(workflow->jobs.size(), 1U);
  }
}

}  // namespace
}  // namespace gpu_runner
