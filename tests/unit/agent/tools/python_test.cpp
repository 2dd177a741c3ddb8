#include "agent/worker/tools/python.hpp"

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "agent/worker/tools/version_range.hpp"
#include "support/files.hpp"

namespace gpu_runner::tools {
namespace {

TEST(VersionRange, ChoosesAsNpmDoes) {
  const std::vector<std::string> versions{"3.9.2",         "3.9.21",         "3.10.0",
                                          "3.10.16",       "3.12.8",         "3.13.0-rc.3",
                                          "3.13.1",        "3.14.0-alpha.7", "3.14.0-alpha.10",
                                          "3.14.0-beta.1", "not-a-version",  "4"};
  struct Case {
    std::string_view range, want;
  };
  constexpr Case cases[] = {
      {"3.9", "3.9.21"},
      {"3.1", ""},
      {"3.10.0", "3.10.0"},
      {"v3.10.0", "3.10.0"},
      {"3.10.1", ""},
      {"3", "3.13.1"},
      {"3.x", "3.13.1"},
      {"*", "3.13.1"},
      {"==3.10.*", "3.10.16"},
      {">=3.9 <3.12", "3.10.16"},
      {">= 3.9   < 3.13", "3.12.8"},
      {"<=3.12", "3.12.8"},
      {"<3.9.21", "3.9.2"},
      {">3.13", ""},
      {">3.12.8", "3.13.1"},
      {"~3.9.3", "3.9.21"},
      {"~=3.10", "3.10.16"},
      {"^3.9", "3.13.1"},
      {"3.9 - 3.10", "3.10.16"},
      {"3.9 || 3.12", "3.12.8"},
      {">=3.9 !=3.9.1", "3.13.1"},
      {"3.14", ""},
      {"~3.14.0-0", "3.14.0-beta.1"},
      {"~3.13.0-0", "3.13.1"},
      {"3.13.0-rc.3", "3.13.0-rc.3"},
      {">=3.14.0-alpha.1 <3.14.0-beta", "3.14.0-alpha.10"},
      {"3.14.0-alpha - 3.14", "3.14.0-beta.1"},
      {"", ""},
      {"latest", ""},
      {"3.9.", ""},
      {"3.99999999999999999999", ""},
  };
  for (const auto& [range, want] : cases) {
    SCOPED_TRACE(range);
    EXPECT_EQ(highest_in_range(versions, range), want);
  }
}

TEST(SetupPython, ReadsItsInputsAsTheActionDoes) {
  struct Case {
    Object inputs;
    std::string file, content;
    std::vector<WantedPython> want;
  };
  const auto from = [](const char* file) { return Object{{"python-version-file", file}}; };
  const Case cases[] = {
      {{{"python-version", " 3.9\n\npypy3.10\n3.13t\n"}},
       ".python-version",
       "3.8",
       {{"3.9"}, {"3.13", true}}},
      {{{"python-version", "3.14-dev\n3.14t-dev"}}, "", "", {{"~3.14.0-0"}, {"~3.14.0-0", true}}},
      {{{"python-version", "3.14\n3.x"}, {"allow-prereleases", "True"}},
       "",
       "",
       {{"~3.14.0-0"}, {"3.x"}}},
      {{{"python-version", ">=3.13"}, {"freethreaded", "true"}}, "", "", {{">=3.13", true}}},
      {{{"python-version", "3.13"}, {"architecture", "x64-freethreaded"}},
       "",
       "",
       {{"3.13", true}}},
      {{{"python-version", "latest"}}, "", "", {{"latest"}}},
      {{}, "", "", {}},
      {{},
       ".python-version",
       "\xef\xbb\xbf"
       "3.11\r\n# old\r\n3.10/envs/x\r\n",
       {{"3.11"}, {"3.10"}}},
      {from("pyproject.toml"),
       "pyproject.toml",
       "[project]\nrequires-python = '>=3.9,<3.12'",
       {{">=3.9 <3.12"}}},
      {from("pyproject.toml"),
       "pyproject.toml",
       "[tool.poetry.dependencies]\npython = \"^3.9\"",
       {{"^3.9"}}},
      {from("pyproject.toml"), "pyproject.toml", "[project", {}},
      {from("Pipfile"),
       "Pipfile",
       "[requires]\npython_version = '3.9'\npython_full_version = '3.9.2'",
       {{"3.9.2"}}},
      {from(".tool-versions"),
       ".tool-versions",
       "nodejs 20\n# python 2\npython  3.12.8\n",
       {{"3.12.8"}}},
      {from("missing"), ".python-version", "3.11", {}},
  };
  for (const auto& [inputs, file, content, want] : cases) {
    SCOPED_TRACE(inputs["python-version"].string() + content);
    const auto workspace = TempFolder::make();
    ASSERT_TRUE(workspace);
    ASSERT_TRUE(file.empty() || write_file(workspace->path() / file, content));
    EXPECT_EQ(wanted_pythons(inputs, workspace->path()), want);
  }
}

}  // namespace
}  // namespace gpu_runner::tools
