#include "protocol/expression/expression.hpp"

#include <gmock/gmock.h>

#include "protocol/value/json.hpp"
#include "tests/unit/outside_data.hpp"

namespace gpu_runner {
namespace {

using testing::HasSubstr;

Scope sample_scope() {
  Scope scope;
  scope.contexts = parse_json(R"({
    "matrix": {"gpus": 2, "os-name": "Linux", "true": "key"},
    "nodes": [{"name": "a", "gpus": [0, 1]}, {"name": "b", "gpus": [2]}, {"gpus": []}, 7]
  })")
                       ->object();
  scope.functions.push_back({"count", 0, 2, [](const Array& all) { return Value(all.size()); }});
  scope.functions.push_back({"broken", 0, 0, [](const Array&) { return fail("it broke"); }});
  scope.functions.push_back({"declared", 0, 0});
  return scope;
}

// The value as JSON, or the error behind the stage that found it.
std::string outcome(std::string_view text, const Scope& scope = sample_scope()) {
  const auto value = evaluate_expression(text, scope);
  if (value) return to_json(*value);
  return (value.error().kind == ErrorKind::bad_input ? "syntax: " : "run: ") +
         value.error().message;
}

std::string repeat(std::string_view text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) {
    all += text;
  }
  return all;
}

struct Case {
  std::string_view text;
  std::string_view want;
};

TEST(Expression, Evaluates) {
  constexpr Case cases[] = {
      {" ", "null"},
      {"'it''s'", R"("it's")"},
      {"''''", R"("'")"},
      {"-.5e1", "-5"},
      {"0xff == 0o377", "true"},
      {"0xffffffff", "-1"},
      {"1\u00a0==\n1", "true"},
      {"MATRIX.Os-Name", R"("Linux")"},
      {"matrix.true", R"("key")"},
      {"matrix.missing.deeper[3]", "null"},
      {"nodes[1.9].name", R"("b")"},
      {"nodes['0'].name", R"("a")"},
      {"nodes[-0.5]", "null"},
      {"nodes.*.name", R"(["a","b"])"},
      {"nodes[*].gpus.*", "[0,1,2]"},
      {"nodes.*.gpus[0]", "[0,2]"},
      {"(null || nodes.*).name", R"(["a","b"])"},
      {"matrix.gpus.*", "[]"},
      {"0 || '' || 'last'", R"("last")"},
      {"1 && 0 && broken()", "0"},
      {"true || false && false", "true"},
      {"!0 == true", "true"},
      {"1 < 2 == 2 < 3", "true"},
      {"!'false'", "false"},
      {"!NaN", "true"},
      {"null == ''", "true"},
      {"' 0x10 ' == 16", "true"},
      {"'inf' == Infinity", "false"},
      {"'10' < '9'", "true"},
      {"'10' < 9", "false"},
      {"'straße é 𐐨' == 'STRAßE É 𐐀'", "true"},
      {"'ı' == 'I'", "false"},
      {"nodes == nodes && nodes <= nodes", "true"},
      {"fromJSON('[]') == fromJSON('[]')", "false"},
      {"contains('Hello', 'ELL')", "true"},
      {"contains(nodes.*.name, 'B')", "true"},
      {"contains(nodes, '7')", "true"},
      {"contains(matrix, 'Object')", "false"},
      {"startsWith(123, 1) && endsWith('École', 'OLE')", "true"},
      {"join(nodes)", R"("Object,Object,Object,7")"},
      {"join(nodes.*.name, ' + ')", R"("a + b")"},
      {"format('{{{1}}}{0}{1}', null, 1.50, broken())", R"("{1.5}1.5")"},
      {"format('{0} {1} {2}', 1e15, 0.00001, 0.1234567890123456)",
       R"("1E+15 1E-05 0.123456789012346")"},
      {"case(false, broken(), true, 2, broken())", "2"},
      {"case(false, 1, 3)", "3"},
      {"toJSON(nodes[1])", R"("{\n  \"name\": \"b\",\n  \"gpus\": [\n    2\n  ]\n}")"},
      {"toJSON(NaN)", R"("NaN")"},
      {R"(fromJSON('{"b": 1, "a": [null]}'))", R"({"b":1,"a":[null]})"},
      {R"(fromJSON('{os: [''a"b'', "c''d", ], /* x */ n: -1.5, } // y'))",
       R"({"os":["a\"b","c'd"],"n":-1.5})"},
      {"fromJSON('\"two\nlines\"')", R"("two\nlines")"},
      {"COUNT () < count(1, 2)", "true"},
  };
  for (const auto& c : cases) {
    EXPECT_EQ(outcome(c.text), c.want) << c.text;
  }
}

TEST(Expression, ExplainsErrors) {
  constexpr Case cases[] = {
      {"1 = 2", "syntax: Unexpected symbol: '='. Located at position 3 within expression: 1 = 2"},
      {"'é😊' x", "syntax: Unexpected symbol: 'x'. Located at position 7"},
      {"'open", "syntax: Unexpected symbol: ''open'"},
      {R"("double")", R"(syntax: Unexpected symbol: '"double"')"},
      {"1.2.3", "syntax: Unexpected symbol: '1.2.3'"},
      {"'a'.b", "syntax: Unexpected symbol: '.'"},
      {"()", "syntax: Unexpected symbol: ')'"},
      {"(1]", "syntax: Unexpected symbol: ']'"},
      {"(1, 2)", "syntax: Unexpected symbol: ','"},
      {"count(1,)", "syntax: Unexpected symbol: ')'"},
      {"count(())", "syntax: Unexpected symbol: ')'. Located at position 8"},
      {"*", "syntax: Unexpected symbol: '*'"},
      {"matrix.", "syntax: Unexpected end of expression: '.'"},
      {"count(1", "syntax: Unexpected end of expression: '1'"},
      {"True", "syntax: Unrecognized named-value: 'True'"},
      {"false && nope()", "syntax: Unrecognized function: 'nope'"},
      {"contains(1)", "syntax: Too few parameters supplied: 'contains'"},
      {"count(1, 2, 3)", "syntax: Too many parameters supplied: 'count'"},
      {"case(true, 1, true, 2)", "syntax: Even number of parameters supplied"},
      {"case(1, 2, 3)", "run: case predicate must evaluate to a boolean value"},
      {"format('{')", "run: The following format string is invalid: {"},
      {"format('{256}')", "run: The following format string is invalid"},
      {"format('{0:x}', 1)", "run: The format specifiers 'x' are not valid"},
      {"format('{1}', 0)", "run: The following format string references more arguments"},
      {"fromJSON('')", "run: Error parsing fromJson: empty input"},
      {"fromJSON('[1 2]')", "run: Error parsing fromJson: invalid JSON"},
      {"fromJSON('word')", "run: Error parsing fromJson: invalid JSON"},
      {"fromJSON('\"open')", "run: Error parsing fromJson: invalid JSON"},
      {"count(broken())", "run: it broke"},
      {"declared()", "run: The function 'declared' is not available here"},
  };
  for (const auto& c : cases) {
    EXPECT_THAT(outcome(c.text), testing::StartsWith(std::string(c.want))) << c.text;
  }
}

TEST(Expression, LimitsDepthButNotChainsOrBrackets) {
  EXPECT_EQ(outcome(repeat("!", 49) + "0"), "true");
  for (const auto& text :
       {repeat("!", 50) + "0", repeat("!", 20000) + "0", "nodes" + repeat(".a", 10000),
        "1" + repeat("<1", 10000), repeat("join(", 3000) + "1" + repeat(")", 3000)}) {
    EXPECT_EQ(outcome(text), "syntax: Exceeded max expression depth 50");
  }
  EXPECT_EQ(outcome(repeat("(", 10000) + "1" + repeat(")", 10000)), "1");
  EXPECT_EQ(outcome(repeat("0||", 6000) + "5"), "5");
  EXPECT_EQ(outcome(repeat("1&&(", 1000) + "5" + repeat(")", 1000)), "5");
}

TEST(Expression, LimitsLengthInCharacters) {
  EXPECT_EQ(outcome("!'" + repeat("é", 20997) + "'"), "false");
  EXPECT_EQ(outcome("!'" + repeat("e", 20998) + "'"),
            "syntax: Exceeded max expression length 21000");
}

TEST(Expression, LimitsResults) {
  Scope scope;
  scope.contexts = {{"big", std::string(5 * mib, 'x')}, {"many", Array(4, Value(1))}};
  EXPECT_EQ(outcome("!format('{0}{0}', big)", scope), "false");
  const std::string doubling = repeat("toJSON(", 40) + "''" + repeat(")", 40);
  for (const std::string text : {"format('{0}{0}.', big)", "join(many, big)", doubling.c_str()}) {
    EXPECT_THAT(outcome(text, scope), HasSubstr("maximum allowed memory size")) << text;
  }
}

TEST(Expression, TellsWhatItMentions) {
  const Scope scope = sample_scope();
  const auto expression = Expression::parse("!Count(MATRIX.nodes, 'broken')", scope);
  EXPECT_TRUE(expression->uses_context("matrix"));
  EXPECT_FALSE(expression->uses_context("nodes"));
  EXPECT_TRUE(expression->calls("count"));
  EXPECT_FALSE(expression->calls("broken"));
  EXPECT_EQ(expression->string_literal(), std::nullopt);
  EXPECT_EQ(Expression::parse("'a''b'", scope)->string_literal(), "a'b");
  EXPECT_EQ(Expression::parse("matrix", scope)->string_literal(), std::nullopt);
}

void check_published_case(const Value& sample) {
  const std::string& text = sample["expr"].string();
  const std::string got = outcome(text, {sample["contexts"].object()});
  const Value& error = sample["err"];
  if (error.is_null()) {
    EXPECT_EQ(got, to_json(sample["result"]["value"])) << text;
    return;
  }
  const bool at_run_time = error["kind"].string() == "evaluation";
  EXPECT_THAT(got, testing::StartsWith(at_run_time ? "run: " : "syntax: ")) << text;
  EXPECT_THAT(got, HasSubstr(error["value"].string())) << text;
}

TEST(Expression, PassesThePublishedCases) {
  const fs::path folder = outside_data() / "expressions";
  NEED_OUTSIDE_DATA(folder);
  int count = 0;
  for (const auto& name : list_folder(folder)) {
    if (!name.ends_with(".json")) continue;
    const Value groups = read_file(folder / name)
                             .and_then([](const std::string& text) { return parse_json(text); })
                             .value();
    for (const auto& [group, samples] : groups.object()) {
      SCOPED_TRACE(group);
      std::ranges::for_each(samples.array(), check_published_case);
      count += static_cast<int>(samples.array().size());
    }
  }
  EXPECT_GT(count, 0);
  RecordProperty("cases", count);
}

}  // namespace
}  // namespace gpu_runner
