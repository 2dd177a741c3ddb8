#include "protocol/value/value.hpp"

#include <gmock/gmock.h>

#include <cmath>

#include "protocol/value/json.hpp"

namespace gpu_runner {
namespace {

TEST(Value, ReadsAnotherKindAsEmpty) {
  const Value text = "true";
  EXPECT_FALSE(text.boolean());
  EXPECT_EQ(text.number(), 0);
  EXPECT_TRUE(text.array().empty());
  EXPECT_TRUE(text["a"]["b"].is_null());
  EXPECT_EQ(Value(5).string(), "");
}

TEST(Value, ReadsIntegersFromNumbersAndDigits) {
  EXPECT_EQ(Value(-7.9).integer(), -7);
  EXPECT_EQ(Value("9007199254740993").integer(), 9007199254740993);
  EXPECT_EQ(Value(1e300).integer(), 0);
  EXPECT_EQ(Value(std::nan("")).integer(), 0);
}

// Large objects look keys up in another way than small ones.
TEST(Object, KeepsOrderAndCaseRuleAtAnySize) {
  for (const int size : {2, 47, 48, 200}) {
    Object loose;
    Object exact(KeyCase::exact);
    for (int i = size; i > 0; --i) {
      loose.set(fmt::format("key{}", i), i);
    }
    exact.merge(loose);
    loose.set("KEY1", "new");
    exact.set("KEY1", "new");
    EXPECT_EQ(std::ssize(loose), size);
    EXPECT_EQ(loose.begin()->second.integer(), size);
    EXPECT_EQ(std::prev(loose.end())->first, "key1");
    EXPECT_EQ(loose["Key1"].string(), "new");
    EXPECT_EQ(exact["key1"].integer(), 1);
    EXPECT_EQ(exact["KEY1"].string(), "new");
    EXPECT_EQ(exact.find("Key1"), nullptr);
  }
}

TEST(Json, RoundTrips) {
  for (const char* text : {R"({"z":[1,-2.5,1e+100,true,null],"a":{},"s":"é\n\"\u0000"})", "[]"}) {
    EXPECT_EQ(to_json(parse_json(text).value()), text);
  }
  EXPECT_EQ(to_json(parse_json(R"({"a":1,"A":2})", KeyCase::exact).value()), R"({"a":1,"A":2})");
  EXPECT_EQ(to_json(parse_json(R"({"a":[1,{}]})").value(), JsonLayout::indented),
            "{\n  \"a\": [\n    1,\n    {}\n  ]\n}");
}

TEST(Json, IsAlwaysWrittenValid) {
  EXPECT_EQ(to_json(Array{std::nan(""), HUGE_VAL, "a\xff"}), "[null,null,\"a\ufffd\"]");
}

TEST(Json, RefusesBadTextWithoutQuotingIt) {
  for (const char* text : {"", "hunter2", R"({"hunter2":)", "[1,]", "1 2", "\"\xff\"", "1e999"}) {
    EXPECT_THAT(parse_json(text).error().message,
                testing::MatchesRegex("invalid JSON at byte [0-9]+"));
  }
  EXPECT_TRUE(parse_json(std::string(256, '[') + std::string(256, ']')));
  EXPECT_THAT(parse_json(std::string(100000, '[')).error().message,
              testing::HasSubstr("256 levels"));
}

}  // namespace
}  // namespace gpu_runner
