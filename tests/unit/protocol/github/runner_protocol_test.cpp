// The pure parts of registering and listening. Signatures and encryption are checked by another
// implementation, in tests/system/github.
#include <gmock/gmock.h>

#include "protocol/github/admin/tenant.hpp"
#include "protocol/github/auth/identity.hpp"
#include "protocol/github/auth/rsa_key.hpp"
#include "protocol/github/call.hpp"
#include "protocol/github/listener/message.hpp"
#include "protocol/github/listener/set_session.hpp"
#include "protocol/value/json.hpp"
#include "support/crypto.hpp"

namespace gpu_runner {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using Kind = GitHubError::Kind;

const RsaKey& some_key() {
  static const RsaKey key = RsaKey::generate().value();
  return key;
}

TEST(GitHubSite, FollowsFromTheUrl) {
  struct Case {
    std::string_view url, api, scope;
  };
  constexpr Case cases[] = {
      {"https://github.com/acme/app", "https://api.github.com", "repos/acme/app"},
      {"https://WWW.GitHub.com/acme/app.git/", "https://api.github.com", "repos/acme/app"},
      {"https://github.com/acme", "https://api.github.com", "orgs/acme"},
      {"https://acme.ghe.com/enterprises/acme", "https://api.acme.ghe.com", "enterprises/acme"},
      {"https://git.example:8443/acme", "https://git.example:8443/api/v3", "orgs/acme"},
      {"https://notghe.com/acme", "https://notghe.com/api/v3", "orgs/acme"},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.url);
    const Site site = parse_site(c.url).value();
    EXPECT_EQ(site.api, c.api);
    EXPECT_EQ(site.scope, c.scope);
  }
  EXPECT_FALSE(parse_site("https://github.com"));
  EXPECT_FALSE(parse_site("https://github.com/acme/app/settings"));
}

TEST(GitHubToken, IsToldByItsForm) {
  EXPECT_EQ(kind_of_token("ghp_abc"), TokenKind::personal);
  EXPECT_EQ(kind_of_token("github_pat_abc"), TokenKind::personal);
  EXPECT_EQ(kind_of_token(std::string(40, 'a')), TokenKind::personal);
  EXPECT_EQ(kind_of_token("ghs_abc"), TokenKind::passing);
  EXPECT_EQ(kind_of_token(std::string(29, 'A')), TokenKind::runner);
}

TEST(GitHubCause, ComesFromTheBodyBeforeTheStatus) {
  struct Case {
    Kind kind;
    std::string_view body;
    Cause want;
  };
  constexpr Case cases[] = {
      {Kind::forbidden, R"({"source":"actions-broker-listener","errorKind":"RunnerVersionTooOld"})",
       Cause::version_refused},
      {Kind::forbidden, R"({"errorKind":"RunnerVersionTooOld"})", Cause::credentials},
      {Kind::forbidden, R"({"typeKey":"AccessDeniedException","errorCode":1})",
       Cause::version_refused},
      {Kind::forbidden, R"({"typeKey":"AccessDeniedException","errorCode":0})", Cause::credentials},
      {Kind::rejected, R"({"typeName":"A.TaskAgentJobStillRunningException, A"})",
       Cause::job_running},
      {Kind::conflict, R"({"typeKey":"TaskAgentExistsException"})", Cause::name_taken},
      {Kind::conflict, "null", Cause::session_conflict},
      {Kind::rejected, R"({"error":"invalid_client"})", Cause::runner_gone},
      {Kind::rejected, R"({"error":"invalid_client","error_description":"Current server time is"})",
       Cause::clock_skew},
      {Kind::not_found, "null", Cause::not_found},
      {Kind::unavailable, R"({"error":"server_error"})", Cause::passing},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.body);
    EXPECT_EQ(cause_of({.kind = c.kind, .body = parse_json(c.body).value()}), c.want);
  }
}

Object jit_files() {
  return {{".runner", to_base64("\xEF\xBB\xBF"
                                R"({"AgentId":"23","AgentName":"jit","Ephemeral":"True",
                                    "UseV2Flow":true,"ServerUrlV2":"https://broker.example/"})")},
          {".credentials", to_base64(R"({"Scheme":"OAuth","Data":{"ClientId":"c",
              "AuthorizationUrl":"https://token.example/","RequireFipsCryptography":"True"}})")},
          {".credentials_rsaparams", to_base64(to_json(some_key().parameters()))},
          {"../elsewhere", to_base64("{}")}};
}

TEST(JitConfig, TakesQuotedValuesAndOnlyTheKnownFiles) {
  const Identity identity = read_jit_config(to_base64(to_json(jit_files()))).value();
  EXPECT_EQ(identity.id, 23);
  EXPECT_TRUE(identity.ephemeral);
  EXPECT_EQ(identity.broker_url, "https://broker.example/");
  EXPECT_EQ(identity.signature, SignatureScheme::ps256);
  EXPECT_EQ(identity.files.size(), 3U);
  EXPECT_EQ(identity.key.sign(SignatureScheme::rs256, "text").value(),
            some_key().sign(SignatureScheme::rs256, "text").value());
}

TEST(JitConfig, NamesTheFileThatIsWrong) {
  for (const char* name : {settings_file, credentials_file, key_file}) {
    for (const std::string& content : {std::string("!"), to_base64("{}")}) {
      Object files = jit_files();
      files.set(name, content);
      const auto identity = read_jit_config(to_base64(to_json(files)));
      ASSERT_FALSE(identity);
      EXPECT_THAT(identity.error().message, HasSubstr(name));
    }
  }
}

TEST(Jwt, TellsTheTimeThatIsLeft) {
  const auto jwt = make_jwt(some_key(), SignatureScheme::ps256, {{"exp", unix_time(1000h)}});
  EXPECT_EQ(std::chrono::round<std::chrono::hours>(time_left(jwt.value()).value()), 1000h);
  EXPECT_FALSE(time_left("opaque"));
  EXPECT_FALSE(time_left("a.b.c"));
}

TEST(ExpiringToken, IsDroppedOnlyIfItIsTheOneThatWasRefused) {
  ExpiringToken token;
  token.set("new", 1h);
  token.drop("old");
  EXPECT_TRUE(token.is_fresh());
  token.drop("new");
  EXPECT_FALSE(token.is_fresh());
}

TEST(RunnerMessage, KeepsEveryDigitOfItsId) {
  EXPECT_EQ(read_message_id(R"({"body":"{\"messageId\":1}","MessageId" : 3116909357620112587})"),
            3116909357620112587);
  EXPECT_EQ(read_message_id(R"({"messageId":"7"})"), 7);
  EXPECT_EQ(read_message_id(R"({"messageId")"), 0);
}

TEST(RunnerMessage, WithAnUnreadableBodyStillHasItsKind) {
  const Object envelope{{"messageType", "jobcancellation"}, {"iv", "AAAA"}, {"body", "AAAA"}};
  const RunnerMessage message = read_message(envelope, std::string(32, 'k'));
  EXPECT_EQ(message.kind, RunnerMessage::Kind::cancellation);
  EXPECT_FALSE(message.body);
}

TEST(TimeSpan, IsReadAsDotNetWritesIt) {
  EXPECT_EQ(parse_time_span("0.00:05:00.0000"), 5min);
  EXPECT_EQ(parse_time_span("01:00:30"), 1h + 30s);
  EXPECT_EQ(parse_time_span("2.00:00:00"), 48h);
  for (const char* text : {"", "5m", "-00:05:00.x:", "1:2", "99999999999999999.00:00:00"}) {
    EXPECT_FALSE(parse_time_span(text)) << text;
  }
}

TEST(SetNews, TakesWhatItKnows) {
  const Value envelope = Object{
      {"messageId", 100000001},
      {"statistics", Object{{"totalAssignedJobs", 3}, {"totalRunningJobs", -1}}},
      {"body", R"([{"messageType":"JobAvailable","runnerRequestId":101}, {"messageType":"Novel"},
                   {"messageType":"JobCompleted"}, {"messageType":"JobCompleted","runnerName":"r"}])"}};
  const SetNews news = read_set_news({200, envelope, to_json(envelope)});
  EXPECT_EQ(news.message_id, 100000001);
  EXPECT_EQ(news.statistics->assigned, 3);
  EXPECT_EQ(news.statistics->running, 0);
  EXPECT_THAT(news.available, ElementsAre(101));
  EXPECT_THAT(news.finished_runners, ElementsAre("r"));
}

}  // namespace
}  // namespace gpu_runner
