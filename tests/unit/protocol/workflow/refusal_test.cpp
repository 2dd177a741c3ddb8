// What the workflow reader refuses, and how it says so.
#include <gmock/gmock.h>

#include <random>

#include "support/text.hpp"
#include "tests/unit/protocol/workflow/reading.hpp"

namespace gpu_runner {
namespace {

using testing::HasSubstr;

struct Case {
  std::string text;
  std::string_view want;
};

// Each text goes where `frame` has "@@", and must give exactly one error.
void expect_refusals(std::string_view frame, const std::vector<Case>& cases) {
  for (const auto& c : cases) {
    SCOPED_TRACE(c.text.substr(0, 100));
    const auto errors = errors_of(read_workflow("ci.yml", replace_all(frame, "@@", c.text)));
    EXPECT_THAT(errors, HasSubstr(c.want));
    EXPECT_THAT(errors, testing::Not(HasSubstr("\n")));
  }
}

TEST(WorkflowRefusal, BrokenYaml) {
  expect_refusals(
      "@@", {
                {"", "The file is empty"},
                {"# nothing\n", "The file is empty"},
                {"- a", "1:1: A sequence was not expected"},
                {"on: push\njobs:\n\ta: b", "3:1: Invalid YAML: a tab cannot indent"},
                {"on: 'push\njobs:", "quoted scalar that starts on line 1"},
                {"on: push\nname: é\xFF", "2:8: Invalid YAML: invalid leading UTF-8 octet"},
                {std::string("on: push\n\0", 10), "2:1: Invalid YAML: control characters"},
                {"on: push\n---\non: push", "2:1: A second YAML document"},
                {"on: *a", "1:5: Unknown anchor 'a'"},
                {"a: &a 1\nb: &a [*a]", "2:8: Unknown anchor 'a'"},
                {"if: !cancelled()", "put a value that starts with '!' in quotes"},
                {"a: !!int x", "The value 'x' is invalid for the type 'tag:yaml.org,2002:int'"},
                {"a: !!bool 'true'", "not valid with the tag"},
                {"a: !!binary AA==", "Unexpected tag"},
            });
}

TEST(WorkflowRefusal, EachLimitIsNamed) {
  expect_refusals(
      "@@", {
                {std::string(2 << 20, '#'), "maximum file size of 1 MiB"},
                {std::string(500'000, '['), "50 levels of nesting"},
                {"a0: &a0 x\n" + repeated("a{1}: &a{1} [*a{0}]\n", 60), "50 levels of nesting"},
                {"a0: &a0 x\n" + repeated("a{1}: &a{1} [*a{0}, *a{0}]\n", 40), "200000 YAML nodes"},
                {"[" + repeated("1,", 300'000) + "]", "200000 YAML nodes"},
                {"- &a " + std::string(500'000, 'x') + repeated("\n- *a", 30), "10 MiB of text"},
            });
}

TEST(WorkflowRefusal, TopLevelAndTriggers) {
  expect_refusals(
      "@@\njobs: {a: {runs-on: x}}",
      {
          {"name: x", "1:1: Required property is missing: on"},
          {"on:", "1:4: Unexpected value ''"},
          {"on: psuh", "did you mean 'push'?"},
          {"on: {push: {branch: main}}", "Unexpected value 'branch'; did you mean 'branches'?"},
          {"on: {fork: {types: x}}", "A mapping was not expected"},
          {"on: {release: {types: [opened]}}", "Unexpected value 'opened'"},
          {"on: {schedule: [{timezone: UTC}]}", "Required property is missing: cron"},
          {"on: {schedule: [{cron: '* * * *'}]}", "Invalid cron expression"},
          {"on: {schedule: [{cron: '60 * * * *'}]}", "Invalid cron expression"},
          {"on: {schedule: [{cron: '*/0 * * * *'}]}", "Invalid cron expression"},
          {"on: {schedule: [{cron: '1,,2 * * * *'}]}", "Invalid cron expression"},
          {"on: {schedule: [{cron: '0 0 * * fri-mon'}]}", "Invalid cron expression"},
          {"on: {workflow_call: {inputs: {a: {required: true}}}}", "missing: type"},
          {"on: {workflow_call: {inputs: {a: {type: boolean, default: 'true'}}}}", "boolean input"},
          {"on: {workflow_call: {outputs: {a: {description: x}}}}", "missing: value"},
          {"on: {workflow_call: {outputs: {a: {value: '${{ steps.a }}'}}}}",
           "named-value: 'steps'"},
          {"on: {workflow_dispatch: {inputs: {a: {type: choice}}}}", "Missing 'options'"},
          {"on: {workflow_dispatch: {inputs: {a: {type: boolean, default: yes}}}}",
           "boolean input"},
          {"on: push\nON: push", "2:1: 'ON' is already defined"},
          {"on: push\npermissions: {id-token: read}", "Unexpected value 'read'"},
          {"on: push\npermissions: {code: read}", "Unexpected value 'code'"},
          {"on: push\nenv: {a: 1, A: 2}", "'A' is already defined"},
          {"on: push\nenv: {[a]: 1}", "A sequence was not expected as a key"},
          {"on: push\nenv: {a: '${{ env.b }}'}", "Unrecognized named-value: 'env'"},
          {"on: push\nconcurrency: " + std::string(401, 'x'), "less than 400 characters"},
      });
}

TEST(WorkflowRefusal, Jobs) {
  expect_refusals(
      "on: push\njobs:\n  first: {runs-on: x}\n  @@",
      {
          {"a: {steps: []}", "Required property is missing: runs-on"},
          {"a: {name: x}", "Add one of these properties: runs-on, uses"},
          {"a: {uses: ./a.yml, runs-on: x}", "'runs-on'; it cannot stand beside 'uses'"},
          {"a: {uses: owner/repo@v1}", "Invalid workflow reference"},
          {"a: {uses: ./../a.yml}", "Invalid workflow reference"},
          {"a: {uses: ./a.yml, secrets: all}", "Unexpected value 'all'"},
          {"a: {uses: ./a.yml, with: {k: '${{ secrets.k }}'}}", "named-value: 'secrets'"},
          {"a.b: {runs-on: x}", "4:3: The identifier 'a.b' is invalid"},
          {std::string(100, 'a') + ": {runs-on: x}", "less than 100 characters"},
          {"FIRST: {runs-on: x}", "'FIRST' is already defined"},
          {"a: {runs-on: x, needs: frist}", "unknown job 'frist'; did you mean 'first'?"},
          {"a: {runs-on: x, needs: a}\n  b: {runs-on: x, needs: a}", "Job 'a' depends on job 'a'"},
          {"a: {runs-on: {group: team/x}}", "Invalid runs-on group name"},
          {"a: {runs-on: x, <<: {name: y}}", "merge keys are not supported"},
          {"a: {runs-on: x, if: matrix.a}", "named-value: 'matrix'"},
          {"a: {runs-on: x, if: hashFiles('a')}", "Unrecognized function: 'hashFiles'"},
          {"a: {runs-on: x, timeout-minutes: '5'}", "Unexpected value '5'; expected a number"},
          {"a: {runs-on: x, continue-on-error: yes}", "expected true or false"},
          {"a: {runs-on: x, container: {options: y}}", "Container image cannot be empty"},
          {"a: {runs-on: x, services: {db: 'docker://'}}", "Container image cannot be empty"},
          {"a: {runs-on: x, snapshot: {image-name: y, version: '1'}}", "{major-version}.*"},
          {"a: {runs-on: x, strategy: {matrix: {}}}", "at least one vector"},
          {"a: {runs-on: x, strategy: {matrix: {a: 1}}}", "expected a sequence"},
          {"a: {runs-on: x, strategy: {matrix: {a: [], b: '${{ vars.b }}'}}}",
           "vector 'a' does not"},
          {"a: {runs-on: x, strategy: {matrix: {a: [1], exclude: [b: 1]}}}", "exclude key 'b'"},
      });
}

TEST(WorkflowRefusal, Steps) {
  expect_refusals(
      "on: push\njobs:\n a:\n  runs-on: x\n  steps:\n  - {id: first, run: x}\n  - @@",
      {
          {"name: x", "Add one of these properties: cancel, run, uses, wait, wait-all"},
          {"shell: sh", "Required property is missing: run"},
          {"{run: x, uses: a/b@c}", "Unexpected value 'uses'; it cannot stand beside 'run'"},
          {"uses: actions/checkout", "7:11: Expected format {org}/{repo}[/path]@ref"},
          {"uses: a/b@${{ github.sha }}", "named-value: 'github'"},
          {"{id: FIRST, run: x}", "may not be used more than once"},
          {"{id: __a, run: x}", "are reserved"},
          {"{run: x, shell: '${{ true }}'}",
           "A template expression is not allowed in this context"},
          {"{run: x, if: secrets.a}", "named-value: 'secrets'"},
          {"{run: x, if: success('a')}", "Too many parameters"},
          {"{run: x, env: {a: [1]}}", "A sequence was not expected"},
          {"run: ${{ always() }}", "Unrecognized function: 'always'"},
          {"run: é ${{ 1", "7:10: The expression is not closed"},
          {"run: |\n      ${{ 1 }}\n      a ${{ }}", "9:9: An expression was expected"},
          {"run: a ${{ insert }}", "The directive 'insert' is not allowed"},
          {"run: ${{ 1 }}" + std::string(21'000, 'x'), "21000"},
          {"run: &cmd args", "Remove the anchor 'cmd'"},
          {"wait: later", "unknown step ID 'later'"},
          {"{id: a, cancel: a}", "cannot reference itself"},
          {"wait-all: false", "must be true or omitted"},
          {"parallel: [wait: first]", "'wait' is not allowed inside a parallel block"},
          {"parallel: [{run: x, background: true}]", "'background' is not allowed inside"},
          {"parallel: [parallel: [run: x]]", "'parallel' is not allowed inside"},
      });
}

TEST(WorkflowRefusal, ShowsAllErrorsInOrderWithTheirLines) {
  const auto workflow = read_workflow("ci.yml",
                                      "\xEF\xBB\xBFon: psuh\r\njobs:\r\n  b: {runs-on: x}\r\n  a: "
                                      "{name: é, needs: zz, runs-on: \"\"}");
  ASSERT_FALSE(workflow);
  EXPECT_EQ(render_errors(workflow.error()),
            "ci.yml:1:5: Unexpected value 'psuh'; did you mean 'push'?\n"
            "    1 | on: psuh\n"
            "      |     ^\n"
            "ci.yml:4:23: Job 'a' depends on unknown job 'zz'.\n"
            "    4 |   a: {name: é, needs: zz, runs-on: \"\"}\n"
            "      |                       ^\n"
            "ci.yml:4:36: Unexpected value ''; expected a text that is not empty or a sequence or "
            "a mapping\n"
            "    4 |   a: {name: é, needs: zz, runs-on: \"\"}\n"
            "      |                                    ^");
}

TEST(WorkflowRefusal, OutputStaysSmallAndHarmless) {
  const auto workflow =
      read_workflow("ci.yml", "{\"\\e[2J\": 1, " + repeated("key{}: 1, ", 20'000) + "}");
  ASSERT_FALSE(workflow);
  EXPECT_EQ(workflow.error().size(), 101U);
  const auto shown = render_errors(workflow.error());
  EXPECT_LT(shown.size(), 50'000U);
  EXPECT_THAT(shown, testing::Not(HasSubstr("\x1B")));
}

TEST(WorkflowRefusal, AnyDamageGivesAWorkflowOrErrors) {
  const std::string whole =
      "on: {push: , workflow_call: {inputs: {a: {type: number, default: 1}}}}\n"
      "jobs:\n  a: &a\n    runs-on: [x]\n    if: github.ref\n    strategy:\n      matrix:\n"
      "        k: [1, {b: 2}]\n        include: [k: 1]\n    steps:\n    - id: s\n"
      "      run: é ${{ matrix.k }}\n    - wait: s\n    - parallel: [uses: a/b@c]\n"
      "  b: *a\n  c: {needs: [a], uses: ./ci.yml, with: {a: 2}}\n";
  const std::vector<std::string> pieces = {"",   "\n", " ", ":",   "[",  "]", "{",      "}",
                                           "- ", "*a", "'", "${{", "}}", "~", "<<: *a", "\xC3"};
  // NOLINTNEXTLINE(bugprone-random-generator-seed): a failure must be repeatable.
  std::mt19937 random(1);
  int accepted = 0;
  for (int i = 0; i < 3000; ++i) {
    auto text = whole;
    const auto at = random() % text.size();
    const auto length = random() % 6;
    text.replace(at, length, pieces[random() % pieces.size()]);
    const auto workflow = read_workflow("ci.yml", text, static_cast<Dialect>(i % 3));
    accepted += workflow ? 1 : 0;
    ASSERT_FALSE(workflow ? workflow->jobs.empty() : render_errors(workflow.error()).empty())
        << text;
  }
  EXPECT_GT(accepted, 0);
}

}  // namespace
}  // namespace gpu_runner
