#include "protocol/http/url.hpp"

#include <gtest/gtest.h>

#include <set>

#include "protocol/http/backoff.hpp"
#include "protocol/http/node_network.hpp"

namespace gpu_runner {
namespace {

TEST(Url, IsParsedToItsPlainForm) {
  const std::pair<std::string, std::string> cases[] = {
      {"HTTPS://Forge.Example:443", "https://forge.example/"},
      {"http://me:pw@host:3000/a%20b?c=d#e", "http://host:3000/a%20b?c=d"},
      {"https://[::1]:8443/x", "https://[::1]:8443/x"},
      {"forge.example", "refused"},
      {"ftp://host/", "refused"},
      {"http://10.0.0.1.example.com:81/x", "http://10.0.0.1.example.com:81/x"},
      {"http://me@127.0.0.1x", "http://127.0.0.1x/"},
      {"http://127.0.0.1:81//1", "http://127.0.0.1:81//1"},
      {"https:///path", "refused"},
      {"https://host:0/", "refused"},
      {"https://host:65536/", "refused"},
      {"https://host/a b", "refused"},
      {"https://host%0d%0aX/", "refused"},
  };
  for (const auto& [text, want] : cases) {
    EXPECT_EQ(parse_url(text).map(&Url::text).value_or("refused"), want) << text;
  }
}

TEST(Url, ResolvesReferences) {
  const Url base = parse_url("https://host/a/b?q").value();
  const std::pair<std::string, std::string> cases[] = {
      {"c", "https://host/a/c"},
      {"/c?d=%2F", "https://host/c?d=%2F"},
      {"//other:1/c", "https://other:1/c"},
      {"http://10.0.0.1.example/x", "http://10.0.0.1.example/x"},
      {"http://other/%7e?s=%2b", "http://other/%7e?s=%2b"},
      {"file:///etc/passwd", "refused"},
  };
  for (const auto& [reference, want] : cases) {
    EXPECT_EQ(resolve_url(base, reference).map(&Url::text).value_or("refused"), want) << reference;
  }
}

TEST(Url, EscapesText) {
  EXPECT_EQ(escape_url_component("a/b c&d=é~"), "a%2Fb%20c%26d%3D%C3%A9~");
  EXPECT_EQ(escape_url_path("a/b?c#d%"), "a/b%3Fc%23d%25");
}

TEST(Proxy, IsBypassedForWhatNoProxyNames) {
  struct Case {
    std::string url;
    std::string no_proxy;
    bool direct;
  };
  const Case cases[] = {
      {"https://a.example", "", false},
      {"https://a.example", "*", true},
      {"https://a.example", "x, A.Example", true},
      {"https://a.example", "x example", true},
      {"https://a.example", ".example", true},
      {"https://a.example", "*.example", true},
      {"https://counterexample", "example", false},
      {"https://a.example", "a.example:443", true},
      {"https://a.example", "a.example:80", false},
      {"https://a.example", ",,.", false},
      {"https://10.1.2.3", "10.1.2.3", true},
      {"https://10.1.2.3", "2.3", false},
      {"https://10.1.2.3", "10.0.0.0/15", true},
      {"https://10.1.2.3", "10.0.0.0/16", false},
      {"https://10.1.2.3", "10.1.2.3/99", false},
      {"https://[::1]", "0::1", true},
      {"https://[::1]:8", "[::1]:8", true},
      {"https://[fd00::1]", "fc00::/7", true},
  };
  for (const auto& c : cases) {
    const Environment environment{{"https_proxy", "proxy:3128"}, {"NO_PROXY", c.no_proxy}};
    const auto proxy = proxy_for(parse_url(c.url).value(), environment).value();
    EXPECT_EQ(!proxy, c.direct) << c.url << " with " << c.no_proxy;
  }
}

TEST(Proxy, FollowsTheSchemeAndPrefersLowerCase) {
  const Environment environment{{"https_proxy", "http://a:1"}, {"HTTPS_PROXY", "http://b:2"}};
  EXPECT_EQ(proxy_for(parse_url("https://x").value(), environment)->value().endpoint(), "a:1");
  EXPECT_FALSE(proxy_for(parse_url("http://x").value(), environment).value());
}

TEST(Proxy, RefusesABadSettingWithoutShowingIt) {
  const auto proxy =
      proxy_for(parse_url("https://x").value(), {{"https_proxy", "socks5://me:hunter2@a:1"}});
  ASSERT_FALSE(proxy);
  EXPECT_TRUE(proxy.error().message.starts_with("https_proxy"));
  EXPECT_EQ(proxy.error().message.find("hunter2"), std::string::npos);
}

TEST(Backoff, DoublesUpToItsLimitWithJitter) {
  Backoff backoff(Milliseconds(1000), Milliseconds(5000));
  std::set<Milliseconds> first_pauses;
  for (int round = 0; round < 50; ++round) {
    for (const int ceiling : {1000, 2000, 4000, 5000, 5000}) {
      const Milliseconds pause = backoff.next();
      EXPECT_GE(pause.count(), ceiling / 2);
      EXPECT_LE(pause.count(), ceiling);
      if (ceiling == 1000) first_pauses.insert(pause);
    }
    backoff.reset();
  }
  EXPECT_GT(first_pauses.size(), 1U);
}

}  // namespace
}  // namespace gpu_runner
