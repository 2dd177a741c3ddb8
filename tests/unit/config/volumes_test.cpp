#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "config/load.hpp"

namespace gpu_runner {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;

TEST(VolumeSettings, APoolGetsThoseThatItNames) {
  const auto settings = parse_settings(R"(
    pool = [{name = "p", volumes = ["pip"], sudo = true, network = "private", host_ports = [80]}]
    volume = [{name = "models", path = "/m", source = "/s"},
              {name = "pip", path = "/p", writable = true, shared = true}])",
                                       "f");
  ASSERT_TRUE(settings) << settings.error().message;
  const PoolSettings& pool = settings->pools.front();
  EXPECT_THAT(pool.volumes, ElementsAre(FieldsAre("pip", "/p", "", true, true)));
  EXPECT_TRUE(pool.sudo);
  EXPECT_EQ(pool.network, PoolNetwork::own);
  EXPECT_THAT(pool.host_ports, ElementsAre(80));
}

TEST(VolumeSettings, NamesEachMistake) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"[volume]", "must be written as a table: [[volume]]"},
      {"volume = [{path = '/m'}]", "has no name"},
      {"volume = [{name = '..'}]", "must not start with '.'"},
      {"volume = [{name = 'm'}]", "has no path"},
      {"volume = [{name = 'm', path = '/m'}]", "would stay empty"},
      {"volume = [{name = 'm', path = 'm'}]", "must be an absolute path"},
      {"volume = [{name = 'm', path = '/m/../etc'}]", "without '.', '..'"},
      {"volume = [{name = 'm', path = '/'}]", "must not cover"},
      {"volume = [{name = 'm', path = '/proc/m'}]", "must not lie in /proc"},
      {"volume = [{name = 'm', path = '/a', source = '/s'}, {name = 'm'}]", "named 'm' already"},
      {"volume = [{name = 'models', path = '/m', source = '/s'}]\n"
       "pool = [{name = 'p', volumes = ['model']}]",
       "no [[volume]] is named 'model'; did you mean 'models'?"},
      {"volume = [{name = 'a', path = '/m', source = '/s'},"
       " {name = 'b', path = '/m/b', source = '/s'}]\n"
       "pool = [{name = 'p', volumes = ['a', 'b']}]",
       "overlap"},
      {"pool = [{name = 'p', host_ports = [0]}]", "each of pool.host_ports must be from 1"},
  };
  for (const auto& [text, want] : cases) {
    const auto settings = parse_settings(text, "f");
    ASSERT_FALSE(settings) << text;
    EXPECT_THAT(settings.error().message, HasSubstr(want));
  }
}

}  // namespace
}  // namespace gpu_runner
