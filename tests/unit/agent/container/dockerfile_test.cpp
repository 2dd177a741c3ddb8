#include "agent/worker/engine/dockerfile.hpp"

#include <gtest/gtest.h>

#include "support/text.hpp"

namespace gpu_runner::engine {
namespace {

TEST(Dockerfile, NamesTheImagesThatABuildNeeds) {
  struct Case {
    std::string_view name;
    Recipe recipe;
    std::string_view want;
  };
  const std::string stages = "FROM a AS one\nFROM b AS Two\nFROM c AS three\nCOPY --from=two / /";
  const Case cases[] = {
      {"nothing", {""}, ""},
      {"scratch is no image", {"FROM scratch"}, ""},
      {"comments and continued lines", {"# FROM x\r\nfrom \\\r\n# y\n\tz:1 \r\n"}, "z:1"},
      {"another escape", {"# escape=`\nFROM `\n a\nRUN dir c:\\\nCOPY --from=b / /"}, "a b"},
      {"an unused stage", {stages}, "b c"},
      {"a target", {.dockerfile = stages, .target = "one"}, "a"},
      {"an unknown target", {.dockerfile = stages, .target = "four"}, ""},
      {"the classic builder",
       {.dockerfile = stages, .target = "two", .stages = Recipe::Stages::all_up_to_target},
       "a b"},
      {"a context for a stage", {.dockerfile = stages, .contexts = {"two"}}, "c"},
      {"a context for an image", {.dockerfile = stages, .contexts = {"c"}}, "b"},
      {"a stage by number", {"FROM a\nFROM b\nFROM c\nCOPY --from=0 / /"}, "a c"},
      {"a stage with its image's name", {"FROM a AS a\nFROM a"}, "a"},
      {"stages in a circle", {"FROM a AS x\nCOPY --from=y / /\nFROM x AS y"}, "a"},
      {"a mount", {"FROM a\nRUN --mount=type=bind,from=b,target=/b ls --from=c"}, "a b"},
      {"a here-document",
       {"FROM a\nRUN python <<-'E'\nfrom b import c\n\tE\nCOPY --from=d / /"},
       "a d"},
      {"defaults", {"ARG A=a B=\"${A}b\"\nARG C\nFROM $B:${C:-1}${A:+x}"}, "ab:1x"},
      {"only declared arguments", {"ARG A=a\nFROM $A$B", {{"A", "x"}, {"B", "y"}}}, "x"},
      {"an unknown form", {"ARG A=a:1\nFROM ${A%:*}"}, ""},
      {"platforms",
       {.dockerfile = "FROM --platform=$BUILDPLATFORM a\nFROM b-$TARGETARCH\nCOPY --from=0 / /",
        .platform = "linux/s390x"},
       "a b-s390x(linux/s390x)"},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.name);
    std::vector<std::string> found;
    for (const auto& [name, platform] : base_images(c.recipe)) {
      found.push_back(platform.empty() ? name : fmt::format("{}({})", name, platform));
    }
    EXPECT_EQ(join(found, " "), c.want);
  }
}

}  // namespace
}  // namespace gpu_runner::engine
