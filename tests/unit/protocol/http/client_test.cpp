#include "protocol/http/client.hpp"

#include <gmock/gmock.h>

#include <atomic>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <latch>

#include "protocol/http/blocking.hpp"
#include "support/crypto.hpp"
#include "tests/unit/protocol/http/scripted_server.hpp"

namespace gpu_runner {
namespace {

using Kind = HttpError::Kind;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

ScriptedReply ok(const std::string& body) {
  return {fmt::format("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{}", body.size(), body)};
}

ScriptedReply redirect(const std::string& location) {
  return {
      fmt::format("HTTP/1.1 302 Found\r\nLocation: {}\r\nContent-Length: 2\r\n\r\nno", location)};
}

ScriptedServer::Script always(const ScriptedReply& reply) {
  return [reply](const std::string&) { return reply; };
}

class Caller {
 public:
  explicit Caller(std::string_view ca_pem = {}, Environment environment = {})
      : client_(HttpClient::make(ca_pem, std::move(environment)).value()) {}

  std::vector<HttpResult<>> send_at_once(const HttpRequest& request, int count) {
    std::vector<HttpResult<>> results;
    for (int i = 0; i < count; ++i) {
      boost::asio::co_spawn(loop_, client_.send(request),
                            [&](const std::exception_ptr& thrown, HttpResult<> result) {
                              if (thrown) std::rethrow_exception(thrown);
                              results.push_back(std::move(result));
                            });
    }
    loop_.restart();
    loop_.run();
    return results;
  }

  HttpResult<> send(const HttpRequest& request) { return send_at_once(request, 1).at(0); }

 private:
  boost::asio::io_context loop_;
  HttpClient client_;
};

TEST(HttpClient, WritesARequestAndReadsItsResponse) {
  const ScriptedServer server(
      always({"HTTP/1.1 404 No\r\nX-Note: hi\r\nContent-Length: 4\r\n\r\ngone"}));
  const auto response = Caller().send(
      {.method = "POST", .url = server.url() + "/a?b=c#d", .headers = {{"K", "v"}}, .body = "xy"});
  EXPECT_EQ(response.value().status, 404);
  EXPECT_EQ(response->header("x-note"), "hi");
  EXPECT_EQ(response->body, "gone");
  EXPECT_THAT(server.requests().at(0),
              AllOf(StartsWith("POST /a?b=c HTTP/1.1\r\nHost: 127.0.0.1:"),
                    HasSubstr("\r\nK: v\r\n"), testing::EndsWith("\r\n\r\nxy")));
}

TEST(HttpClient, ReadsEveryFraming) {
  const std::pair<std::string, ScriptedReply> cases[] = {
      {"chunks",
       {"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n"}},
      {"until the end", {"HTTP/1.0 200 OK\r\n\r\nabc", true}},
      {"after an interim response", {"HTTP/1.1 103 Hints\r\n\r\n" + ok("abc").bytes}},
  };
  for (const auto& [name, reply] : cases) {
    SCOPED_TRACE(name);
    const ScriptedServer server(always(reply));
    EXPECT_EQ(Caller().send({.url = server.url()}).value().body, "abc");
  }
}

TEST(HttpClient, ClassifiesBadResponses) {
  struct Case {
    std::string name;
    ScriptedReply reply;
    Kind want;
  };
  const std::string chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
  const Case cases[] = {
      {"not HTTP", {"SSH-2.0-OpenSSH\r\n\r\n"}, Kind::response},
      {"a body over the limit", ok(std::string(1001, 'x')), Kind::response},
      {"an endless header", {"HTTP/1.1 200 OK\r\nX: " + std::string(mib, 'x')}, Kind::response},
      {"an endless chunk line", {chunked + "1;" + std::string(mib, 'x')}, Kind::response},
      {"a hang-up", {"", true}, Kind::network},
      {"a body cut short",
       {"HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\nab", true},
       Kind::network},
      {"chunks cut short", {chunked + "2\r\nab\r\n", true}, Kind::network},
      {"silence", {""}, Kind::timeout},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.name);
    const ScriptedServer server(always(c.reply));
    const auto response =
        Caller().send({.url = server.url() + "/?key=hunter2",
                       .timeout = Milliseconds(c.want == Kind::timeout ? 1000 : 60000),
                       .body_limit = 1000});
    ASSERT_FALSE(response);
    EXPECT_EQ(response.error().kind, c.want) << response.error().message;
    EXPECT_TRUE(response.error().maybe_sent);
    EXPECT_THAT(response.error().message, AllOf(HasSubstr("127.0.0.1"), Not(HasSubstr("hunter2"))));
  }
}

TEST(HttpClient, KnowsThatARefusedRequestWasNotSent) {
  const std::string url = ScriptedServer(always({})).url();
  const auto response = Caller().send({.url = url});
  ASSERT_FALSE(response);
  EXPECT_EQ(response.error().kind, Kind::network);
  EXPECT_FALSE(response.error().maybe_sent);
}

TEST(HttpClient, SendsNothingThatCouldAddAHeader) {
  const ScriptedServer server(always(ok("")));
  const HttpRequest requests[] = {
      {.url = server.url(), .headers = {{"A", "b\r\nEvil: 1"}}},
      {.url = server.url(), .headers = {{"A: b\r\nEvil", "1"}}},
      {.url = server.url() + "/ HTTP/1.1\r\nEvil: 1"},
      {.method = "GET / HTTP/1.1\r\nEvil:", .url = server.url()},
  };
  for (const auto& request : requests) {
    const auto response = Caller().send(request);
    EXPECT_TRUE(!response && response.error().kind == Kind::request);
  }
  EXPECT_EQ(server.connections(), 0U);
}

TEST(HttpClient, KeepsAConnectionUntilTheServerEndsIt) {
  const ScriptedServer server(always(ok("a")), "IP:127.0.0.1");
  Caller caller(server.certificate());
  const HttpRequest request{.method = "POST", .url = server.url()};
  EXPECT_TRUE(caller.send(request) && caller.send(request));
  EXPECT_EQ(server.connections(), 1U);
  server.hang_up();
  EXPECT_TRUE(caller.send(request));
  EXPECT_EQ(server.connections(), 2U);
}

TEST(HttpClient, RepeatsOnAStaleConnectionOnlyWhatIsRepeatable) {
  for (const bool repeatable : {false, true}) {
    std::atomic<int> count = 0;
    const ScriptedServer server(
        [&](const std::string&) { return ++count == 2 ? ScriptedReply{"", true} : ok("a"); });
    Caller caller;
    const HttpRequest request{.method = "POST", .url = server.url(), .repeatable = repeatable};
    EXPECT_TRUE(caller.send(request));
    EXPECT_EQ(caller.send(request).has_value(), repeatable);
    EXPECT_EQ(count, repeatable ? 3 : 2);
  }
}

TEST(HttpClient, RunsCallsAtOnce) {
  std::latch all_arrived(4);
  const ScriptedServer server([&](const std::string&) {
    all_arrived.arrive_and_wait();
    return ok("a");
  });
  for (const auto& response : Caller().send_at_once({.url = server.url()}, 4)) {
    EXPECT_EQ(response.value().body, "a");
  }
}

TEST(HttpClient, CarriesCredentialsOnlyToTheSameServer) {
  const ScriptedServer other(always(ok("there")));
  const ScriptedServer first([&](const std::string& request) {
    return redirect(request.starts_with("GET /a/b ") ? "../c" : other.url() + "/d");
  });
  const auto response = Caller().send({.url = first.url() + "/a/b",
                                       .headers = {{"X-Key", "hunter2"}, {"Accept", "a/b"}},
                                       .redirects = 2});
  EXPECT_EQ(response.value().body, "there");
  EXPECT_THAT(first.requests().at(1), AllOf(StartsWith("GET /c "), HasSubstr("hunter2")));
  EXPECT_THAT(other.requests().at(0), AllOf(HasSubstr("Accept: a/b"), Not(HasSubstr("hunter2"))));
}

TEST(HttpClient, FollowsNoRedirectUnaskedEndlesslyOrToPlainHttp) {
  const ScriptedServer loop(always(redirect("/")));
  EXPECT_EQ(Caller().send({.url = loop.url()}).value().status, 302);
  EXPECT_FALSE(Caller().send({.url = loop.url(), .redirects = 3}));
  EXPECT_EQ(loop.requests().size(), 5U);

  const ScriptedServer secure(always(redirect(loop.url())), "IP:127.0.0.1");
  EXPECT_FALSE(Caller(secure.certificate()).send({.url = secure.url(), .redirects = 3}));
  EXPECT_EQ(secure.requests().size(), 1U);
  EXPECT_EQ(loop.requests().size(), 5U);
}

TEST(HttpClient, VerifiesTheCertificateAndItsName) {
  struct Case {
    std::string certified;
    std::string host;
    bool trusted;
    std::string problem;
  };
  const Case cases[] = {
      {"IP:127.0.0.1", "127.0.0.1", true, ""},
      {"DNS:localhost", "localhost", true, ""},
      {"IP:127.0.0.1", "127.0.0.1", false, "--ca-file"},
      {"IP:127.0.0.2", "127.0.0.1", true, "IP address mismatch"},
      {"DNS:other.invalid", "localhost", true, "hostname mismatch"},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.certified + " " + c.problem);
    const ScriptedServer server(always(ok("")), c.certified);
    const auto response =
        Caller(c.trusted ? server.certificate() : "").send({.url = server.url(c.host)});
    ASSERT_EQ(response.has_value(), c.problem.empty());
    if (response) continue;
    EXPECT_EQ(response.error().kind, Kind::certificate);
    EXPECT_THAT(response.error().message, HasSubstr(c.problem));
    EXPECT_TRUE(server.requests().empty());
  }
}

TEST(HttpClient, GivesAProxyTheWholeUrlOrAsksForATunnel) {
  const ScriptedServer proxy([](const std::string& request) {
    return request.starts_with("CONNECT") ? ScriptedReply{"HTTP/1.1 407 Who\r\n\r\n"} : ok("a");
  });
  const std::string setting = proxy.url("me:p%40ss@127.0.0.1");
  Caller caller({}, {{"http_proxy", setting}, {"https_proxy", setting}});
  EXPECT_TRUE(caller.send({.url = "http://127.0.0.1:9/x"}));
  const auto refused = caller.send({.url = "https://127.0.0.1:9/x", .headers = {{"K", "hunter2"}}});
  ASSERT_FALSE(refused);
  EXPECT_THAT(refused.error().message, AllOf(HasSubstr("password"), Not(HasSubstr("p@ss"))));
  const auto password = HasSubstr("Proxy-Authorization: Basic " + to_base64("me:p@ss"));
  EXPECT_THAT(
      proxy.requests(),
      ElementsAre(AllOf(StartsWith("GET http://127.0.0.1:9/x "), password),
                  AllOf(StartsWith("CONNECT 127.0.0.1:9 "), password, Not(HasSubstr("hunter2")))));
}

TEST(Download, StreamsOnlyTheWantedBodyAndStopsWithItsSink) {
  // This function reads the environment, whose proxy must not see the test.
  ::setenv("no_proxy", "*", 1);
  const std::string body(20 * mib, 'x');
  const ScriptedServer server(
      [&](const std::string& request) {
        if (request.starts_with("GET /file ")) return ok(body);
        if (request.starts_with("GET /old ")) return redirect("/file");
        return ScriptedReply{"HTTP/1.1 404 No\r\nContent-Length: 1\r\n\r\nx"};
      },
      "IP:127.0.0.1");
  std::size_t size = 0;
  const BodySink count = [&](std::string_view piece) {
    size += piece.size();
    return Result<>();
  };
  EXPECT_TRUE(download(server.url() + "/old", server.certificate(), count));
  EXPECT_THAT(download(server.url() + "/none", server.certificate(), count).error().message,
              HasSubstr("/none: status 404"));
  EXPECT_EQ(size, body.size());
  const BodySink full = [](std::string_view) -> Result<> { return fail("disk full"); };
  EXPECT_THAT(download(server.url() + "/file", server.certificate(), full).error().message,
              HasSubstr("disk full"));
}

}  // namespace
}  // namespace gpu_runner
