#include <gmock/gmock.h>

#include "protocol/github/job/message.hpp"
#include "protocol/github/job/services.hpp"
#include "protocol/github/job/tokens.hpp"
#include "protocol/job/job_json.hpp"
#include "protocol/value/json.hpp"
#include "support/process.hpp"
#include "support/text.hpp"
#include "tests/unit/outside_data.hpp"

namespace gpu_runner {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

// Single quotes keep the tables readable.
Value json(std::string_view text) {
  return parse_json(replace_all(text, "'", "\"")).value();
}

std::string shown(const Value& value) {
  return replace_all(to_json(value), "\"", "'");
}

Value message_with(std::string_view changes) {
  Object message = json(R"({'steps':[], 'contextData':{'github':{'t':2,'d':[
      {'k':'server_url','v':'https://forge.test/'}, {'k':'repository','v':'acme/app'}]}}})")
                       .object();
  message.merge(json(changes).object());
  return message;
}

TEST(JobMessage, ReadsTemplateTokens) {
  const std::pair<const char*, const char*> cases[] = {
      {"'bare'", "'bare'"},
      {"true", "true"},
      {"{'lit':'no type'}", "'no type'"},
      {"{'type':0}", "''"},
      {"{'type':5}", "false"},
      {"{'type':6,'num':1.5}", "1.5"},
      {"{'type':7}", "null"},
      {"{'type':3,'expr':'1 == 1'}", "true"},
      {"{'TYPE':'Sequence','seq':[null,2,{'lit':'x'}]}", "[null,2,'x']"},
      {"{'type':2,'map':[{'Key':'z','Value':1},{'key':{'lit':'a'},'value':null}]}",
       "{'z':1,'a':null}"},
      {"{'type':2,'map':[{'Key':{'type':4},'Value':{'type':2,'map':[{'Key':'k','Value':1}]}}]}",
       "{'k':1}"},
  };
  for (const auto& [token, want] : cases) {
    SCOPED_TRACE(token);
    EXPECT_EQ(shown(evaluate(read_template_token(json(token)).value(), {}).value()), want);
  }
  EXPECT_FALSE(read_template_token({})->present());
  EXPECT_EQ(read_template_token(json("{'lit':'x','line':4,'col':9}"))->position.column, 9);
}

TEST(JobMessage, ReadsContextData) {
  const std::pair<const char*, const char*> cases[] = {
      {"null", "null"},
      {"{'s':'no type'}", "'no type'"},
      {"{'t':1}", "[]"},
      {"{'t':1,'a':[{'t':3,'b':true},{'t':4,'n':2},null]}", "[true,2,null]"},
      {"{'t':2,'d':[{'k':'a','v':1},{'k':'A','v':2}]}", "{'a':2}"},
      {"{'t':5,'d':[{'k':'a','v':1},{'k':'A','v':2}]}", "{'a':1,'A':2}"},
  };
  for (const auto& [data, want] : cases) {
    SCOPED_TRACE(data);
    EXPECT_EQ(shown(read_context_data(json(data)).value()), want);
  }
}

TEST(JobMessage, ReadsEveryKindOfReference) {
  const std::pair<const char*, const char*> cases[] = {
      {"{'type':'repository','repositoryType':'GitHub','name':'a/b','ref':'v1'}", "a/b@v1"},
      {"{'type':1,'repositoryType':'github','name':'a/b','path':'c/d','ref':'x/y'}", "a/b/c/d@x/y"},
      {"{'type':1,'repositoryType':'self','path':'./tools/act'}", "./tools/act"},
      {"{'type':1,'repositoryType':'selfRepository','path':'tools/act'}", "$/tools/act"},
      {"{'type':'containerRegistry','image':'alpine:3'}", "docker://alpine:3"},
  };
  for (const auto& [reference, want] : cases) {
    SCOPED_TRACE(reference);
    const auto read =
        read_message_steps(json(fmt::format("[{{'type':4,'id':'g','reference':{}}}]", reference)));
    EXPECT_EQ(to_string(read.value().steps.at(0).uses), want);
  }
}

TEST(JobMessage, ControlStepsNameBackgroundStepsByIdOrGuid) {
  const MessageSteps read = read_message_steps(json(R"([
      {'type':'action','id':'g1','contextName':'one','background':true,'reference':{'type':3}},
      {'type':'action','id':'g2','name':'__run','background':true,'reference':{'type':3}},
      {'type':'backgroundStepControl','id':'g3','controlType':'cancel','stepIds':['G2']},
      {'type':5,'id':'g4','controlType':'wait','stepIds':['one']},
      {'type':5,'id':'g5','controlType':'wait-all'}])"))
                                .value();
  EXPECT_TRUE(read.steps[0].background);
  EXPECT_EQ(read.steps[2].kind, Step::Kind::cancel);
  EXPECT_THAT(read.steps[2].targets, ElementsAre("__run"));
  EXPECT_THAT(read.traits.at("g4").controlled_steps, ElementsAre("g1"));
  EXPECT_EQ(read.steps[4].kind, Step::Kind::wait_all);
  EXPECT_THAT(read.traits.at("g5").controlled_steps, ElementsAre("g1", "g2"));
}

TEST(JobMessage, SortsVariablesIntoSecretsFlagsAndEnvironments) {
  const Job job = read_job_message(message_with(R"({'variables':{
      'KEY':{'value':'k','isSecret':true}, 'system.github.token':{'value':'t','isSecret':true},
      'system.accessToken':{'value':'a','isSecret':true}, 'system.github.job':{'value':'build'},
      'actions_uses_cache_service_v2':{'value':'true'}, 'system.orchestrationId':{'value':'o'}},
      'mask':[{'type':'regex','value':'x+'}],
      'resources':{'endpoints':[{'name':'SystemVssConnection','url':'https://job/',
        'authorization':{'parameters':{'AccessToken':'j'}},
        'data':{'CacheServerUrl':'','GenerateIdTokenUrl':'https://job//id'}}]}})"))
                      .value()
                      .job;
  EXPECT_EQ(shown(job.contexts["secrets"]), "{'KEY':'k'}");
  EXPECT_EQ(job.contexts["github"]["token"].string(), "t");
  EXPECT_EQ(job.key, "build");
  EXPECT_TRUE(job.flags["KEY"].is_null());
  EXPECT_THAT(job.masks, ElementsAre("t", "a", "j"));
  EXPECT_THAT(job.mask_patterns, ElementsAre("x+"));
  EXPECT_EQ(job.origin.repository_url, "https://forge.test/acme/app");
  EXPECT_EQ(shown(job.action_variables),
            "{'ACTIONS_RUNTIME_URL':'https://job/','ACTIONS_RUNTIME_TOKEN':'j',"
            "'ACTIONS_CACHE_SERVICE_V2':'True'}");
  EXPECT_EQ(
      shown(job.step_variables),
      "{'ACTIONS_ID_TOKEN_REQUEST_URL':'https://job//id','ACTIONS_ID_TOKEN_REQUEST_TOKEN':'j'}");
}

TEST(JobMessage, SaysWhatIsWrong) {
  const std::pair<const char*, const char*> cases[] = {
      {"{'steps':'none'}", "no list of steps"},
      {"{'steps':[{'type':'action'}]}", "step 1: it has no id"},
      {"{'steps':[{'type':'loop','id':'g'}]}", "does not implement the step type 'loop'"},
      {"{'steps':[{'type':4,'id':'g','reference':{'type':9}}]}", "reference type '9'"},
      {"{'steps':[{'type':5,'id':'g','controlType':'pause'}]}", "control step 'pause'"},
      {"{'steps':[{'type':4,'id':'g','reference':"
       "{'type':1,'repositoryType':'GitHub','name':'a/b','path':'../..','ref':'v'}}]}",
       "Expected format"},
      {"{'jobOutputs':{'type':42}}", "jobOutputs: a template token has an unknown type"},
      {"{'contextData':{'needs':{'t':9}}}", "the context 'needs'"},
      {"{'contextData':{}}", "names no server"},
  };
  for (const auto& [changes, want] : cases) {
    SCOPED_TRACE(changes);
    const auto read = read_job_message(message_with(changes));
    ASSERT_FALSE(read);
    EXPECT_THAT(read.error().message, HasSubstr(want));
  }
}

TEST(JobMessage, ItsOwnTypeChoosesTheProtocol) {
  const Value from_run_service = json("{'messageType':'RunnerJobRequest'}");
  EXPECT_EQ(read_job_address(from_run_service, "PipelineAgentJobRequest").protocol,
            JobProtocol::run_service);
  EXPECT_EQ(read_job_address({}, "PipelineAgentJobRequest").protocol, JobProtocol::pool);
}

TEST(JobMessage, TimesHaveTheDigitsThatEachServiceWants) {
  const Timestamp time = parse_service_time("2026-01-02T03:04:05.9Z").value_or(Timestamp()) +
                         std::chrono::microseconds(678901);
  EXPECT_EQ(millisecond_time(time), "2026-01-02T03:04:05.678Z");
  EXPECT_EQ(tick_time(time), "2026-01-02T03:04:05.6789010Z");
  EXPECT_FALSE(parse_service_time("0001-01-01T00:00:00"));
  EXPECT_FALSE(parse_service_time("soon"));
}

void expect_capture_is_read(const fs::path& folder) {
  const Value message = parse_json(read_file(folder / "message.json").value()).value();
  const Value expected = parse_json(read_file(folder / "expected.json").value()).value();
  const Job job = from_value<Job>(to_value(read_job_message(message).value().job)).value();
  EXPECT_EQ(job.name, message["jobDisplayName"].string());
  EXPECT_EQ(job.contexts["secrets"]["GITHUB_TOKEN"].string(), "PLACEHOLDER-GITHUB-TOKEN");
  EXPECT_TRUE(job.contexts["github"]["event"].is_object());
  EXPECT_THAT(job.masks, Contains(read_job_address(message, "").token));
  EXPECT_FALSE(job.permissions.empty());
  const bool has_id_token = !job.step_variables["ACTIONS_ID_TOKEN_REQUEST_URL"].is_null();
  EXPECT_EQ(has_id_token, std::ranges::count(expected["needs"].strings(), "oidc") == 1);

  std::vector<std::string> recorded_names;
  for (const Value& step : expected["steps"].array()) {
    recorded_names.push_back(step["name"].string());
  }
  ASSERT_EQ(job.steps.size(), message["steps"].array().size());
  for (const Step& step : job.steps) {
    if (step.name.kind == Template::Kind::literal) {
      EXPECT_THAT(recorded_names, Contains(step.name.value.string()));
    } else if (step.kind == Step::Kind::action) {
      EXPECT_THAT(recorded_names, Contains("Run " + to_string(step.uses)));
    } else {
      EXPECT_TRUE(step.script.present());
    }
  }
}

TEST(JobMessage, ReadsAllThatGitHubReallySent) {
  const fs::path jobs = outside_data() / "github-captures/jobs";
  NEED_OUTSIDE_DATA(jobs);
  EXPECT_EQ(list_folder(jobs).size(), 24U);
  for (const std::string& name : list_folder(jobs)) {
    SCOPED_TRACE(name);
    expect_capture_is_read(jobs / name);
  }
}

}  // namespace
}  // namespace gpu_runner
