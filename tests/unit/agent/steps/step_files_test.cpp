#include <gmock/gmock.h>
#include <sys/stat.h>

#include "agent/worker/job/shell.hpp"
#include "agent/worker/steps/artifacts_file.hpp"
#include "agent/worker/steps/hash_files.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using testing::HasSubstr;
using Texts = std::vector<std::string>;

std::string command_line(std::string_view text, DefaultShell fallback = DefaultShell::bash) {
  const auto shell = parse_shell(text, fallback);
  if (!shell) return shell.error().message;
  const auto arguments = shell_arguments(*shell, "/a \"b/s" + shell->extension);
  return arguments ? shell->program + "|" + join(*arguments, "|") : arguments.error().message;
}

TEST(Shell, GivesTheCommandLine) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"", "bash|-e|/a \"b/s.sh"},
      {"bash", "bash|--noprofile|--norc|-e|-o|pipefail|/a \"b/s.sh"},
      {"sh", "sh|-e|/a \"b/s.sh"},
      {"python", "python|/a \"b/s.py"},
      {"pwsh", "pwsh|-command|. '/a \"b/s.ps1'"},
      {"bash -l {0}", "bash|-l|/a \"b/s.sh"},
      {"/bin/bash {0}", "/bin/bash|/a \"b/s"},
      {R"(env -S "x ${{y}}" --file={0})", "env|-S|x ${y}|--file=/a \"b/s"},
  };
  for (const auto& [shell, want] : cases) {
    EXPECT_EQ(command_line(shell), want);
  }
  EXPECT_EQ(command_line("", DefaultShell::sh), "sh|-e|/a \"b/s.sh");
  for (const char* shell : {"perl", "bash -l", " {0}", "sh {0} {1}", "sh {0} }"}) {
    EXPECT_THAT(command_line(shell), testing::StartsWith("Invalid shell option")) << shell;
  }
}

TEST(Shell, WrapsOnlyPowerShellScripts) {
  EXPECT_EQ(wrap_script(*parse_shell("bash", DefaultShell::bash), "a\r\n"), "a\r\n");
  const std::string wrapped = wrap_script(*parse_shell("pwsh", DefaultShell::bash), "a");
  EXPECT_THAT(wrapped, testing::StartsWith("$ErrorActionPreference = 'stop'\na\n"));
  EXPECT_THAT(wrapped, testing::EndsWith("{ exit $LASTEXITCODE }"));
}

TEST(Shell, SplitsArgumentsByWindowsRules) {
  const std::pair<std::string_view, Texts> cases[] = {
      {" a\t b ", {"a", "b"}},
      {R"("a b"c 'd e')", {"a bc", "'d", "e'"}},
      {R"("" x)", {"", "x"}},
      {R"(a\\b\ c)", {R"(a\\b\)", "c"}},
      {R"(a\"b c\\\"d)", {R"(a"b)", R"(c\"d)"}},
      {R"(a\\"b c")", {R"(a\b c)"}},
      {R"("a""b" "open end)", {R"(a"b)", "open end"}},
  };
  for (const auto& [text, want] : cases) {
    EXPECT_EQ(split_arguments(text), want) << text;
  }
}

// Each file holds its own name.
class Workspace : public testing::Test {
 protected:
  void SetUp() override {
    for (const char* name :
         {".dot", "B.txt", "a.txt", "a/b/c.lock", "a/x.lock", "z.lock", "{a,b}", "../outside"}) {
      const fs::path path = (root_ / name).lexically_normal();
      ASSERT_TRUE(make_folders(path.parent_path()) && write_file(path, name));
    }
    ASSERT_EQ(::mkfifo((root_ / "fifo.lock").c_str(), 0600), 0);
    fs::create_symlink("..", root_ / "a/b/up");
    fs::create_symlink("a/b", root_ / "linked");
    fs::create_symlink("a.txt", root_ / "alias");
    fs::create_symlink("self.lock", root_ / "self.lock");
  }

  Result<std::size_t> declare(std::string_view text, const StepPaths& paths) {
    TRY(write_file(folder_.path() / "artifacts", text));
    return subjects_.add_file(folder_.path() / "artifacts", paths);
  }
  Result<std::size_t> declare(std::string_view text) { return declare(text, {root_}); }

  TempFolder folder_ = TempFolder::make().value();
  fs::path root_ = folder_.path() / "w[s]";
  ArtifactSubjects subjects_;
};

std::string hash_of(const Texts& contents) {
  std::string digests;
  for (const auto& content : contents) {
    Sha256 hash;
    hash.update(content);
    digests += hash.finish();
  }
  return contents.empty() ? "" : sha256_hex(digests);
}

TEST_F(Workspace, HashFilesTakesTheRightFilesInOrder) {
  const std::string outer = folder_.path().string();
  const std::pair<Texts, Texts> cases[] = {
      {{"a.txt"}, {"a.txt"}},
      {{"./?.txt"}, {"B.txt", "a.txt"}},
      {{"[a-c].txt", "A.TXT"}, {"a.txt"}},
      {{"**/*.lock"}, {"a/b/c.lock", "a/x.lock", "z.lock"}},
      {{"z.lock", "a"}, {"z.lock", "a/b/c.lock", "a/x.lock"}},
      {{"z.lock", "*.txt", "z.lock"}, {"B.txt", "a.txt", "z.lock"}},
      {{"**/*.lock\n# comment\n !a ", "a/b"}, {"a/b/c.lock", "z.lock"}},
      {{"a*/"}, {"a/b/c.lock", "a/x.lock"}},
      {{"*dot"}, {".dot"}},
      {{"{a,b}"}, {"{a,b}"}},
      {{"alias"}, {"a.txt"}},
      {{"linked"}, {}},
      {{"--follow-symbolic-links", "linked"}, {"a/b/c.lock", "a/x.lock"}},
      {{outer + "/*/z.lock", outer + "/outside"}, {"z.lock"}},
      {{"missing/**", "!a", ""}, {}},
  };
  for (const auto& [patterns, files] : cases) {
    EXPECT_EQ(hash_files(root_, patterns).value(), hash_of(files)) << join(patterns, ", ");
  }
}

TEST_F(Workspace, HashFilesExplainsFailures) {
  EXPECT_THAT(hash_files(root_, {"--fast", "a"}).error().message, HasSubstr("Invalid glob option"));
  EXPECT_THAT(hash_files(root_, {"../outside"}).error().message, HasSubstr("Relative pathing"));
  EXPECT_THAT(hash_files(root_, {"**"}, [] { return true; }).error().message,
              HasSubstr("cancelled"));
  EXPECT_THAT(hash_files(root_, {"**"}, {}, std::chrono::seconds(0)).error().message,
              HasSubstr("within 0 seconds"));
}

TEST_F(Workspace, ArtifactsAreListedByName) {
  EXPECT_EQ(subjects_.add_file(root_ / "deleted", {root_}).value(), 0U);
  const std::string hex(64, 'A');
  EXPECT_EQ(declare(" a/x.lock \r\n\n# note\nimage:1@sha256:" + hex).value(), 2U);
  EXPECT_EQ(declare("FILE://a/x.lock\noci://image:1@sha256:" + hex).value(), 0U);
  EXPECT_EQ(subjects_.list_json(),
            fmt::format(R"({{"version":1,"subjects":[)"
                        R"({{"name":"image:1","digest":"sha256:{}","kind":"oci"}},)"
                        R"({{"name":"x.lock","digest":"sha256:{}","kind":"file"}}]}})",
                        to_lower(hex), sha256_hex("a/x.lock")));
  EXPECT_THAT(declare("image:1@sha256:" + std::string(64, '0')).error().message,
              HasSubstr("Conflicting digest for artifact 'image:1'"));
}

TEST_F(Workspace, ABadArtifactLineRecordsNothing) {
  const std::pair<std::string, std::string_view> cases[] = {
      {"a=b", "line 2: entries containing '='"},
      {"s3://bucket", "unsupported URI scheme"},
      {"file://", "must include a path"},
      {"oci://image", "must include an @sha"},
      {"oci://image@sha384:00", "must be 96 hex characters, got 2"},
      {"image@sha256:00", "does not exist"},
      {"a", "is a directory"},
      {"fifo.lock", "not a regular file"},
      {std::string(mib, '#'), "maximum size of 1024 KiB"},
  };
  for (const auto& [line, want] : cases) {
    EXPECT_THAT(declare("a.txt\n" + line).error().message, HasSubstr(want));
  }
  const StepPaths container{root_, [](const fs::path&) { return std::nullopt; }};
  EXPECT_THAT(declare((root_ / "a.txt").string(), container).error().message,
              HasSubstr("not inside a volume"));
  EXPECT_EQ(subjects_.size(), 0U);
}

TEST_F(Workspace, ArtifactsAreLimitedForTheJob) {
  std::string lines;
  for (int i = 0; i < 500; ++i) {
    lines += fmt::format("image{}@sha256:{:064}\n", i, i);
  }
  EXPECT_EQ(declare(lines).value(), 500U);
  EXPECT_EQ(declare(lines).value(), 0U);
  EXPECT_THAT(declare("a.txt").error().message, HasSubstr("maximum of 500"));
}

}  // namespace
}  // namespace gpu_runner
