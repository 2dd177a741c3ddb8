// What the readers make of valid files, in each dialect, and of calls between them.
#include <gmock/gmock.h>

#include "protocol/value/json.hpp"
#include "protocol/workflow/action_manifest.hpp"
#include "support/text.hpp"
#include "tests/unit/protocol/workflow/reading.hpp"

namespace gpu_runner {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Workflow read(std::string_view text, Dialect dialect = Dialect::github) {
  const auto workflow = read_workflow("ci.yml", text, dialect);
  EXPECT_EQ(errors_of(workflow), "");
  return workflow.value();
}

JobDefinition read_job(const std::string& keys, Dialect dialect = Dialect::github) {
  return read("on: push\njobs:\n a:\n  runs-on: x\n  " + keys, dialect).jobs.at(0);
}

std::string json_of(const Template& source) {
  return to_json(evaluate(source, {}).value());
}

TEST(Workflow, ScalarsFollowYaml12) {
  const auto job = read_job(
      "strategy: {matrix: {a: [ON, yes, True, ~, 010, 0x1F, 0o17, 1_0, 3.10, -.5e1, inf, '1', "
      "!!str 2, 1.2.3, 0x, .]}}\n  env: {A: 3.10, B: , C: false, 1: .inf}");
  EXPECT_EQ(json_of(job.strategy["matrix"]["a"]),
            R"(["ON","yes",true,null,10,31,15,"1_0",3.1,-5,"inf","1","2","1.2.3","0x","."])");
  EXPECT_EQ(json_of(job.env), R"({"A":"3.1","B":"","C":"false","1":"Infinity"})");
}

TEST(Workflow, FilesAsPeopleSaveThemReadLikeCleanOnes) {
  const std::string clean =
      "on: push\njobs:\n a:\n  steps:\n  - run: |\n     x\n     y\n  runs-on: z\n";
  std::string utf16 = "\xFF\xFE";
  for (const char c : clean) {
    utf16 += {c, '\0'};
  }
  for (const auto& text :
       {"\xEF\xBB\xBF" + clean, replace_all(clean, "\n", "\r\n"), std::string(trim(clean)),
        "ON" + clean.substr(2), "---\n" + clean + "...\n", utf16}) {
    const auto workflow = read(text);
    EXPECT_THAT(workflow.events, ElementsAre("push"));
    EXPECT_EQ(workflow.jobs.at(0).steps.at(0).script.value.string(), "x\ny\n");
  }
}

TEST(Workflow, AliasesRepeatTheirAnchors) {
  const auto workflow = read(
      "on: push\njobs:\n a: &job {runs-on: &unused x, steps: [run: &c make, run: *c]}\n b: *job");
  EXPECT_EQ(workflow.jobs.at(1).steps.at(1).script.value.string(), "make");
}

TEST(Workflow, ConditionsImplySuccess) {
  const std::pair<std::string, std::string> cases[] = {
      {"", "success()"},
      {"false", "success() && (false)"},
      {"${{ gitea.ref == 'always()' }}", "success() && (gitea.ref == 'always()')"},
      {"'!Cancelled()'", "!Cancelled()"},
      {"${{ true }} && false", "success() && (format('{0} && false', true))"},
  };
  for (const auto& [written, want] : cases) {
    EXPECT_EQ(read_job("if: " + written).condition, want);
  }
}

TEST(Workflow, TextWithExpressionsKeepsItsMeaningAndItsLook) {
  const std::string script = "echo '{a}' ${{ format('{0}}}', 1) }}${{ 2 }} }}";
  const auto step = read_job("steps:\n  - run: " + script).steps.at(0);
  EXPECT_EQ(evaluate_text(step.script, {}).value(), "echo '{a}' 1}2 }}");
  EXPECT_EQ(display_text(step.script), script);
}

TEST(Workflow, StepsGetIdsAndParallelBlocksAreLowered) {
  const auto job = read_job(
      "steps: [run: a, uses: actions/checkout@v4, uses: ./a, {id: Bg, run: a, background: true},\n"
      "    parallel: [run: a, {id: p, run: b}], cancel: bg, wait-all: ]");
  std::vector<std::string> got;
  got.reserve(job.steps.size());
  for (const auto& step : job.steps) {
    got.push_back(fmt::format("{} {}{} {}({})", step.key, step.id, step.background ? "&" : "",
                              step.condition.substr(0, step.condition.find('(')),
                              join(step.targets, ",")));
  }
  EXPECT_THAT(got, ElementsAre("0 __run success()", "1 __actions_checkout success()",
                               "2 __self success()", "3 Bg& success()", "4 __run_2& success()",
                               "4 p& success()", "4 __parallel always(__run_2,p)",
                               "5 __cancel always(Bg)", "6 __wait-all always()"));
}

TEST(Workflow, KeepsWhatTheEngineNeeds) {
  const auto workflow = read(R"(
on:
  schedule: [cron: '*/15 0-6,22 1 JAN-mar sun']
  workflow_call:
    secrets: {key: {required: true}, other: }
    outputs: {out: {value: '${{ jobs.Build.outputs.v }}'}}
jobs:
  Build: {runs-on: x, environment: prod}
  call: {needs: [build, BUILD], uses: 'https://host/o/r/a.yml@v1', secrets: inherit}
)");
  EXPECT_THAT(workflow.events, ElementsAre("schedule", "workflow_call"));
  EXPECT_TRUE(workflow.call_secrets.at(0).required);
  EXPECT_EQ(workflow.call_outputs["out"].value.string(), "jobs.Build.outputs.v");
  EXPECT_EQ(workflow.find_job("build")->environment_name.value.string(), "prod");
  const auto& caller = workflow.jobs.at(1);
  EXPECT_THAT(caller.needs, ElementsAre("Build"));
  EXPECT_EQ(caller.call->uses.server, "https://host");
  EXPECT_TRUE(caller.call->inherit_secrets);
}

TEST(GiteaDialect, AcceptsWhatGitHubRefuses) {
  for (const std::string keys :
       {"timeout-minutes: '30'", "if: env.A == 'b'", "permissions: {code: read, releases: write}",
        "needs: gone", "uses: ./a.yml", "enable-email-notifications: true",
        "env:", "strategy: {matrix: {}}", "<<: {name: merged}", "concurrency: [1]",
        "steps: [{uses: a/b@c, working-directory: x}]",
        "steps: [{id: a.b, run: x, shell: '${{ matrix.sh }}'}]"}) {
    const auto text = "on: push\njobs:\n a:\n  runs-on: []\n  " + keys;
    EXPECT_EQ(errors_of(read_workflow("ci.yml", text, Dialect::gitea_task)), "") << keys;
    EXPECT_FALSE(read_workflow("ci.yml", text)) << keys;
  }
  EXPECT_EQ(read("on: [pull_request_sync, push]\njobs: {a: {runs-on: x}}", Dialect::gitea_file)
                .jobs.size(),
            1U);
}

TEST(GiteaDialect, RestoresTypesAndStillRefusesWhatCannotRun) {
  const auto job = read_job(
      "strategy: {fail-fast: 'true', max-parallel: '1'}\n  env: {A: '1.10', <<: [{A: 2, B: 3}]}",
      Dialect::gitea_task);
  EXPECT_EQ(json_of(job.strategy), R"({"fail-fast":true,"max-parallel":1})");
  EXPECT_EQ(json_of(job.env), R"({"A":"1.10","B":"3"})");
  for (const std::string keys :
       {"timeout-minutes: soon", "if: a b", "steps: [{run: x, uses: a/b@c}]", "steps: [runn: x]",
        "steps: [uses: '']", "needs: gone"}) {
    EXPECT_FALSE(read_workflow("ci.yml", "on: push\njobs:\n a:\n  runs-on: x\n  " + keys,
                               Dialect::gitea_file))
        << keys;
  }
}

std::string calling(std::string_view keys) {
  return fmt::format("on: workflow_call\njobs:\n a: {{{}}}", keys);
}

TEST(Calls, AreCheckedAgainstTheCalledFile) {
  const CalledFiles files = {
      {"./a.yml",
       "on: {workflow_call: {inputs: {count: {type: number, required: true}}, secrets: {key: "
       "{required: true}}}}\njobs: {a: {runs-on: x}}"},
      {"./push.yml", "on: push\njobs: {a: {runs-on: x}}"},
      {"./broken.yml", calling("runs-on: x, nmae: y")},
      {"./loop.yml", calling("uses: $/loop.yml")},
      {"./writes.yml", calling("runs-on: x, permissions: {contents: write}")},
      {"./between.yml", calling("uses: ./writes.yml")},
      {"o/r/outer.yml@v1", calling("uses: ./inner.yml")},
  };
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"uses: ./a.yml, with: {COUNT: 1}, secrets: inherit", ""},
      {"uses: ./a.yml, secrets: inherit", "ci.yml:3:12: Input count is required"},
      {"uses: ./a.yml, with: {count: 1, cuont: 1}, secrets: inherit", "did you mean 'count'?"},
      {"uses: ./a.yml, with: {count: '1'}, secrets: inherit", "input count is a number"},
      {"uses: ./a.yml, with: {count: 1}", "Secret key is required"},
      {"uses: ./a.yml, with: {count: 1}, secrets: {key: a, b: c}", "Invalid secret, b"},
      {"uses: ./push.yml", "workflow_call key is not defined"},
      {"uses: ./broken.yml", "./broken.yml:3:18: Unexpected value 'nmae'"},
      {"uses: ./loop.yml", "in a cycle: ./loop.yml -> ./loop.yml"},
      {"uses: ./between.yml", ""},
      {"uses: ./between.yml, permissions: write-all", ""},
      {"uses: ./between.yml, permissions: read-all", "only allowed 'contents: read'"},
      {"uses: o/r/outer.yml@v1", "'o/r/inner.yml@v1': no such file"},
  };
  for (const auto& [keys, want] : cases) {
    const auto errors = errors_of(read_with_calls(calling(keys), loader_of(files)));
    EXPECT_THAT(errors, HasSubstr(want)) << keys;
    EXPECT_EQ(errors.empty(), want.empty()) << keys << errors;
  }
}

// Each of `levels` files calls the next one `width` times.
std::string errors_of_tower(int levels, int width) {
  CalledFiles files;
  for (int i = 1; i < levels; ++i) {
    const auto jobs =
        replace_all(repeated(" j{}: {{uses: ./NEXT}}\n", width), "NEXT", std::to_string(i + 1));
    files[fmt::format("./{}", i)] = "on: workflow_call\njobs:\n" + jobs;
  }
  files[fmt::format("./{}", levels)] = calling("runs-on: x");
  return errors_of(read_with_calls(files.at("./1"), loader_of(files)));
}

TEST(Calls, HaveLimits) {
  EXPECT_EQ(errors_of_tower(10, 1), "");
  EXPECT_THAT(errors_of_tower(11, 1), HasSubstr("depth exceeded 10"));
  EXPECT_THAT(errors_of_tower(10, 30), HasSubstr("limit of 10000 jobs"));
  const auto wide = "on: push\njobs:\n" + repeated(" j{0}: {{uses: ./{0}}}\n", 51);
  const auto leave_out = [](const ActionReference&) { return std::optional<std::string>(); };
  EXPECT_THAT(errors_of(read_with_calls(wide, leave_out)),
              HasSubstr("ci.yml:53:14: More than the limit of 50"));
}

TEST(ActionManifest, ReadsEachKind) {
  const auto node = read_action_manifest("action.yml", R"(
branding: {icon: x}
inputs:
  token: {default: '${{ github.token }}', description: 'Such as ${{ secrets.X }}'}
  old: {deprecationMessage: gone, required: maybe}
runs: {using: Node20, main: a.js, post: b.js, post-if: github.ref}
)")
                        .value();
  EXPECT_EQ(node.node_version, 20);
  EXPECT_EQ(node.inputs.at(0).default_value.value.string(), "github.token");
  EXPECT_EQ(node.inputs.at(1).deprecation_message, "gone");
  EXPECT_THAT(
      (std::vector{node.pre, node.main, node.post, node.pre_condition, node.post_condition}),
      ElementsAre("", "a.js", "b.js", "always()", "github.ref"));

  const auto composite = read_action_manifest("action.yml", R"(
outputs: {a: {value: 1}, b: {description: none}}
runs: {using: composite, steps: [{run: x, shell: '${{ inputs.sh }}', if: inputs.a}]}
)")
                             .value();
  EXPECT_EQ(composite.steps.at(0).condition, "success() && (inputs.a)");
  EXPECT_EQ(json_of(composite.outputs), R"({"a":"1"})");

  const auto docker =
      read_action_manifest("action.yml",
                           "runs: {using: docker, image: Dockerfile, entrypoint: e, args: [1]}")
          .value();
  EXPECT_EQ(docker.kind, ActionManifest::Kind::docker);
  EXPECT_EQ(docker.image + docker.main + json_of(docker.args), R"(Dockerfilee["1"])");
}

TEST(ActionManifest, NamesItsMistakes) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"name: x", "action.yml:1:1: Required property is missing: runs"},
      {"runs: {using: go, main: x}", "'using: go' is not supported"},
      {"runs: {using: docker, main: x}", "needs the key 'image'"},
      {"runs: {using: node20, main: x, psot: y}", "did you mean 'post'?"},
      {"runs: &a {using: node20, main: x}", "Anchors are not currently supported"},
      {"runs: {using: composite, steps: [run: x]}", "missing: shell"},
      {"runs: {using: composite, steps: [{uses: ./a, timeout-minutes: 1}]}", "'timeout-minutes'"},
      {"runs: {using: composite, steps: [{uses: ./a, if: secrets.a}]}", "named-value: 'secrets'"},
  };
  for (const auto& [text, want] : cases) {
    const auto manifest = read_action_manifest("action.yml", text);
    EXPECT_THAT(manifest ? "accepted" : manifest.error().message, HasSubstr(want));
  }
}

}  // namespace
}  // namespace gpu_runner
