#include <gmock/gmock.h>

#include <random>

#include "agent/log/line_splitter.hpp"
#include "agent/log/regex.hpp"
#include "agent/log/secret_masker.hpp"
#include "support/crypto.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using namespace std::string_literals;
using Texts = std::vector<std::string>;

std::string random_text(std::mt19937& random, std::size_t size, std::string_view alphabet) {
  std::string text(size, ' ');
  for (char& c : text) {
    c = alphabet[random() % alphabet.size()];
  }
  return text;
}

TEST(SecretMasker, HidesEveryForm) {
  struct Case {
    std::string_view name, secret, line, want;
  };
  constexpr Case cases[] = {
      {"plain", "hunter2", "pw=hunter2.", "pw=***."},
      {"letter case counts", "hunter2", "Hunter2", "Hunter2"},
      {"one byte", "{", "a{b{", "a***b***"},
      {"blank", " \n", "a \n", "a \n"},
      {"trimmed", " padded\n", "[padded]", "[***]"},
      {"not its words", "two words", "two", "two"},
      {"touching", "abc", "abcabc!", "***!"},
      {"overlapping", "abab", "-ababab-", "-***-"},
      {"line by line", "top\r\n  middle \rbottom", "bottom, middle", "***, ***"},
      {"whole", "top\nbottom", "top\nbottom", "***"},
      {"base64", "hunter2", "aHVudGVyMg==", "***"},
      {"base64 without one byte", "hunter2", "dW50ZXIy", "***"},
      {"base64 without two bytes", "hunter2", "bnRlcjI=", "***"},
      {"command line", R"(a"b\c)", R"(a\"b\c)", "***"},
      {"expression", "it's", "it''s", "***"},
      {"JSON", "a\"b\\c\td", R"(a\"b\\c\td)", "***"},
      {"JSON of several lines", "top\nbottom", R"("top\nbottom")", R"("***")"},
      {"percent", "a b/é~", "a%20b%2F%C3%A9~", "***"},
      {"XML", "<a&'\">", "&lt;a&amp;&apos;&quot;&gt;", "***"},
      {"inside quotes", "\"1234567\"", "1234567", "***"},
      {"inside short quotes", "\"123456\"", "123456", "123456"},
      {"ampersand", "ab&cd&second", "ab&cd& second", "*** ***"},
      {"short ampersand parts", "abcd&efghi", "abcd& efghi", "abcd& efghi"},
      {"ampersand and plus", "head&+Xsecond", "head&+ X second", "*** X ***"},
      {"invalid UTF-8", "key\xff-key", "key\ufffd-key", "***"},
  };
  for (const auto& c : cases) {
    SecretMasker masker;
    masker.add(c.secret);
    EXPECT_EQ(masker.mask(c.line), c.want) << c.name;
    EXPECT_EQ(masker.finds_secret(c.line), c.line != c.want) << c.name;
  }
}

TEST(SecretMasker, HidesBase64AtEveryAlignment) {
  const std::string secret = "correct-horse-battery";
  SecretMasker masker;
  masker.add(secret);
  for (const std::string before : {"", "u", "us", "user:"}) {
    for (const std::string after : {"", "\n", "@host"}) {
      const std::string masked =
          masker.mask(to_base64(fmt::format("{}{}{}", before, secret, after)));
      // What is left is the other bytes, and at most one group of four at each side.
      const std::size_t others = to_base64(before).size() + to_base64(after).size();
      EXPECT_LE(masked.size(), others + 3 + 4) << masked;
      EXPECT_THAT(masked, testing::HasSubstr("***"));
    }
  }
}

TEST(SecretMasker, HidesBase64InLinesOf76Columns) {
  // NOLINTNEXTLINE(bugprone-random-generator-seed): a failure must be repeatable.
  std::mt19937 random(1);
  const std::string secret = random_text(random, 150, "abcdefgh");
  SecretMasker masker;
  masker.add(secret);
  for (std::size_t at = 0; at < 200; at += 76) {
    EXPECT_EQ(masker.mask(to_base64(secret).substr(at, 76)), "***");
  }
}

TEST(SecretMasker, LeavesACleanLineInPlace) {
  SecretMasker masker;
  masker.add("hunter2");
  const std::string line = "nothing to hunt";
  std::string storage;
  EXPECT_EQ(masker.mask(line, storage).data(), line.data());
}

TEST(SecretMasker, TakesHugeAndManySecrets) {
  SecretMasker masker;
  masker.add(std::string(mib, 'z'));
  EXPECT_TRUE(masker.mask("<" + std::string(mib + 1000, 'z') + ">") == "<***>");
  for (int i = 0; i < 5000; ++i) {
    const std::string secret = fmt::format("token-{}-x", i);
    ASSERT_EQ(masker.mask(secret), secret);
    masker.add(secret);
    ASSERT_EQ(masker.mask(secret + " token-0-x"), "*** ***");
  }
}

TEST(SecretMasker, HidesPatterns) {
  struct Case {
    std::string_view pattern, line, want;
  };
  constexpr Case cases[] = {
      {R"(\bgh[ps]_\w{4}\b)", "ghp_abcd ghs_1234 ghp_abcde", "*** *** ghp_abcde"},
      {R"(\b(?i:password|pwd)=\S+)", "a PassWord=x PWD=y", "a *** ***"},
      {R"(Bearer\s+\S+)", "Bearer Bearer x y", "*** y"},
      {R"(\d{3})", "12 1234 é", "12 *** é"},
      {R"([\w-.]+@)", "to a-b.c@d", "to ***d"},
      {"x*", "axxb", "a***b"},
      {"a+b", "its text: a+b", "its text: ***"},
      {"k.y", "\xff kéy", "\xff ***"},
  };
  for (const auto& c : cases) {
    SecretMasker masker;
    ASSERT_TRUE(masker.add_pattern(c.pattern)) << c.pattern;
    EXPECT_EQ(masker.mask(c.line), c.want) << c.pattern;
  }
}

TEST(SecretMasker, StillHidesWhereAPatternFails) {
  SecretMasker masker;
  const auto refused = masker.add_pattern("open(secret");
  ASSERT_FALSE(refused);
  EXPECT_THAT(refused.error().message, testing::Not(testing::HasSubstr("secret")));
  EXPECT_EQ(masker.mask("an open(secret"), "an ***");
  ASSERT_TRUE(masker.add_pattern("^(q+)+$"));
  EXPECT_EQ(masker.mask(std::string(100, 'q') + "!"), "***");
}

std::string mask_naively(const std::string& text, const Texts& needles) {
  std::vector<bool> hidden(text.size());
  for (const auto& needle : needles) {
    for (auto at = text.find(needle); at != std::string::npos; at = text.find(needle, at + 1)) {
      std::fill_n(hidden.begin() + static_cast<std::ptrdiff_t>(at), needle.size(), true);
    }
  }
  std::string masked;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (!hidden[at]) masked += text[at];
    if (hidden[at] && (at == 0 || !hidden[at - 1])) masked += "***";
  }
  return masked;
}

TEST(SecretMasker, AgreesWithANaiveModel) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    const std::string_view alphabet = seed % 2 == 0 ? "aaab" : "ab&\"\xff";
    SecretMasker masker;
    Texts needles;
    for (int round = 0; round < 8; ++round) {
      const std::size_t size = random() % 4 == 0 ? 250 + random() % 12 : 1 + random() % 14;
      const std::string secret = random_text(random, size, alphabet);
      masker.add(secret);
      std::ranges::copy(secret_forms(secret), std::back_inserter(needles));
      std::string line;
      for (int part = 0; part < 6; ++part) {
        const std::string& needle = needles[random() % needles.size()];
        line += needle.substr(0, needle.size() - random() % 2);
        line += random_text(random, random() % 8, alphabet);
      }
      ASSERT_EQ(masker.mask(line), mask_naively(line, needles)) << "seed " << seed;
    }
  }
}

TEST(RegexLiterals, FindsWhatEveryMatchHolds) {
  const std::pair<std::string_view, Texts> cases[] = {
      {R"(\bnpm_\w{36})", {"npm_"}},
      {R"(gh[ps]{1}_\w+)", {"ghp_", "ghs_"}},
      {R"(\w+(APIM|\+(ABa|AMC))==)", {"APIM", "ABa", "AMC"}},
      {"(?i:a1)", {"a1", "A1"}},
      {"abcd?e", {"abc"}},
      {R"(abc|\d)", {}},
      {"(?i)abc", {}},
      {"(?!abc)d", {}},
      {R"(\u0041bc)", {}},
  };
  for (const auto& [pattern, want] : cases) {
    EXPECT_EQ(required_literals(pattern), want) << pattern;
  }
}

TEST(RegexLiterals, NeverRuleOutAMatch) {
  const Texts pieces = {"a", "b", "ab",   "A",     "(",   "(?:", "(?i:", "(?!",
                        ")", ")", "|",    "?",     "*",   "+",   ".",    "[",
                        "]", "^", "[ab]", "{0,2}", "{1}", "{2}", "\\w",  "\\."};
  // NOLINTNEXTLINE(bugprone-random-generator-seed): a failure must be repeatable.
  std::mt19937 random(1);
  int checked = 0;
  for (int round = 0; round < 20000; ++round) {
    std::string pattern;
    for (auto left = 1 + random() % 7; left > 0; --left) {
      pattern += pieces[random() % pieces.size()];
    }
    const auto regex = Regex::compile(pattern);
    const Texts literals = regex ? required_literals(pattern) : Texts();
    for (int attempt = 0; attempt < 20 && !literals.empty(); ++attempt) {
      const std::string text = random_text(random, 8, "aabbAB.]");
      if (regex->search(text) != Regex::Search::found) continue;
      ++checked;
      const auto is_held = [&](const auto& literal) { return contains(regex->group(0), literal); };
      ASSERT_TRUE(std::ranges::any_of(literals, is_held)) << pattern << " on " << text;
    }
  }
  EXPECT_GT(checked, 5000);
}

struct Delivered {
  Texts whole;
  Texts pieces;
};

Delivered split_lines(std::string_view bytes, std::size_t read_size,
                      const SecretMasker& masker = {}) {
  Delivered all;
  LineSplitter splitter(masker, [&](std::string_view text, LineKind kind) {
    (kind == LineKind::whole ? all.whole : all.pieces).push_back(masker.mask(text));
  });
  for (std::size_t at = 0; at < bytes.size(); at += read_size) {
    splitter.feed(bytes.substr(at, read_size));
  }
  splitter.finish();
  return all;
}

TEST(LineSplitter, GivesTheSameLinesHoweverItIsFed) {
  const std::pair<std::string, Texts> cases[] = {
      {"", {}},
      {"a\nb\r\nc\rd", {"a", "b", "c", "d"}},
      {"\n\r\r\n\n", {"", "", "", ""}},
      {"a\r", {"a"}},
      {"a\rb\n", {"a", "b"}},
      {"\ufeff", {}},
      {"\ufeffa\n\ufeffb", {"a", "\ufeffb"}},
      {"é€😊\n", {"é€😊"}},
      {"a\xff\n\xe2\x82\nb\xf0", {"a\ufffd", "\ufffd\ufffd", "b\ufffd"}},
      {"a\0b\n"s, {"a\ufffdb"}},
  };
  for (const auto& [bytes, want] : cases) {
    for (const std::size_t read_size : {1, 2, 3, 100}) {
      EXPECT_EQ(split_lines(bytes, read_size).whole, want) << bytes << " by " << read_size;
    }
  }
}

TEST(LineSplitter, KeepsLinesWholeUpToTheLimit) {
  const std::string longest(longest_whole_line, 'x');
  for (const std::size_t read_size : {4 * kib, 8 * mib}) {
    const auto got = split_lines(fmt::format("{0}\n{0}y\nnext\n", longest), read_size);
    EXPECT_TRUE((got.whole == Texts{longest, "next"}));
    EXPECT_TRUE(join(got.pieces, "") == longest + "y");
  }
}

TEST(LineSplitter, CutsALongLineBetweenCharacters) {
  std::string line;
  while (line.size() < 5 * mib) {
    line += "€😊";
  }
  const auto got = split_lines(line, 65537);
  EXPECT_TRUE(got.whole.empty());
  for (const auto& piece : got.pieces) {
    EXPECT_LT(piece.size(), 2 * mib);
    EXPECT_TRUE(is_valid_utf8(piece));
  }
  EXPECT_TRUE(join(got.pieces, "") == line);
}

TEST(LineSplitter, NeverCutsASecretOpen) {
  // NOLINTNEXTLINE(bugprone-random-generator-seed): a failure must be repeatable.
  std::mt19937 random(1);
  const std::string long_secret = random_text(random, 300 * kib, "abcdef");
  // The first overlaps itself without end, so that no place at all lies between two hits.
  const std::pair<std::string, std::string> cases[] = {{"abcabcab", "abc"},
                                                       {"hunter-hunter2", "hunter-hunter2."},
                                                       {long_secret, long_secret + "."},
                                                       {"unused", "key=abcdefghijklmnopq."}};
  for (const auto& [secret, unit] : cases) {
    SecretMasker masker;
    masker.add(secret);
    ASSERT_TRUE(masker.add_pattern("key=[a-z]{17}"));
    std::string line;
    while (line.size() < 4 * mib) {
      line += unit;
    }
    const auto got = split_lines(line + secret, 50021, masker);
    const std::string masked = join(got.pieces, "");
    EXPECT_GT(got.pieces.size(), 2U);
    EXPECT_EQ(masked.find_first_not_of("*."), std::string::npos) << unit.substr(0, 20);
    EXPECT_EQ(std::ranges::count(masked, '.'), std::ranges::count(line, '.'));
  }
}

}  // namespace
}  // namespace gpu_runner
