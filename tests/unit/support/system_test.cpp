#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "support/files.hpp"
#include "support/process.hpp"

namespace gpu_runner {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

mode_t mode_of(const fs::path& path) {
  return static_cast<mode_t>(fs::status(path).permissions());
}

class Files : public testing::Test {
 protected:
  TempFolder folder_ = TempFolder::make().value();
  fs::path root_ = folder_.path();
};

TEST_F(Files, AreReadWithinALimit) {
  ASSERT_TRUE(write_file(root_ / "f", "a longer text"));
  ASSERT_TRUE(write_file(root_ / "f", "12345"));
  EXPECT_EQ(read_file(root_ / "f", 5).value(), "12345");
  EXPECT_THAT(read_file(root_ / "f", 4).error().message, HasSubstr("limit of 4 bytes"));
  EXPECT_THAT(read_file(root_ / "gone").error().message, HasSubstr("gone: No such file"));
}

TEST_F(Files, OfOtherKindsAreRefusedWithoutWaiting) {
  ASSERT_EQ(::mkfifo((root_ / "fifo").c_str(), 0600), 0);
  EXPECT_THAT(read_regular_file(root_ / "fifo", 9).error().message, HasSubstr("not a regular"));
  EXPECT_FALSE(open_regular_file(root_));
}

TEST_F(Files, AreReplacedWhole) {
  ASSERT_TRUE(write_file(root_ / "f", "old"));
  const Fd reader = open_file(root_ / "f", O_RDONLY).value();
  ASSERT_TRUE(replace_file(root_ / "f", "new"));
  EXPECT_EQ(read_all(reader.get(), 9).value(), "old");
  EXPECT_EQ(read_file(root_ / "f").value(), "new");
  EXPECT_EQ(mode_of(root_ / "f"), 0600U);
  ASSERT_TRUE(make_folders(root_ / "d"));
  EXPECT_FALSE(replace_file(root_ / "d", "new"));
  EXPECT_THAT(list_folder(root_), ElementsAre("d", "f"));
}

TEST_F(Files, AreReplacedWholeWithoutASync) {
  ASSERT_TRUE(write_file(root_ / "f", "old"));
  const Fd reader = open_file(root_ / "f", O_RDONLY).value();
  ASSERT_TRUE(replace_unsynced(root_ / "f", root_ / "draft", "new"));
  EXPECT_EQ(read_all(reader.get(), 9).value(), "old");
  EXPECT_EQ(read_file(root_ / "f").value(), "new");
  ASSERT_TRUE(make_folders(root_ / "d"));
  EXPECT_FALSE(replace_unsynced(root_ / "d", root_ / "draft", "new"));
  EXPECT_THAT(list_folder(root_), ElementsAre("d", "f"));
}

TEST_F(Files, FoldersGetExactlyTheirMode) {
  ASSERT_TRUE(make_folders(root_ / "a/b/", 0777));
  EXPECT_EQ(mode_of(root_ / "a"), 0777U);
  EXPECT_EQ(mode_of(root_ / "a/b"), 0777U);
  EXPECT_EQ(mode_of(root_), 0700U);
  ASSERT_TRUE(write_file(root_ / "f", ""));
  EXPECT_FALSE(make_folders(root_ / "f/below"));
}

TEST_F(Files, AreWithinAFolderByTheirSegments) {
  for (const char* path : {"/a/b", "/a/b/", "/a/b/c", "/a/x/../b/..c"}) {
    EXPECT_TRUE(is_within(path, "/a/b")) << path;
  }
  for (const char* path : {"/a", "/a/bc", "/a/b/../c", "a/b/c"}) {
    EXPECT_FALSE(is_within(path, "/a/b")) << path;
  }
}

TEST_F(Files, AreLockedByOneOwner) {
  Fd held = lock_file(root_ / "lock").value();
  EXPECT_FALSE(try_lock_file(root_ / "lock").value());
  held.reset();
  EXPECT_TRUE(try_lock_file(root_ / "lock").value());
  fs::create_symlink("lock", root_ / "link");
  EXPECT_FALSE(try_lock_file(root_ / "link"));
}

TEST_F(Files, RemovingATreeFollowsNoLink) {
  ASSERT_TRUE(make_folders(root_ / "kept") && write_file(root_ / "kept/f", ""));
  ASSERT_TRUE(make_folders(root_ / "tree/a"));
  fs::create_symlink(root_ / "kept", root_ / "tree/a/link");
  fs::create_symlink(root_ / "kept", root_ / "link");
  EXPECT_FALSE(empty_folder(AT_FDCWD, root_ / "link"));
  for (const char* name : {"tree", "link", "missing"}) {
    EXPECT_TRUE(remove_tree(root_ / name)) << name;
  }
  EXPECT_THAT(list_folder(root_), ElementsAre("kept"));
  EXPECT_THAT(list_folder(root_ / "kept"), ElementsAre("f"));
}

TEST_F(Files, ATreeDeeperThanAnyPathIsRemoved) {
  Fd folder = open_file(root_, O_RDONLY).value();
  for (int depth = 0; depth < 3000; ++depth) {
    ASSERT_EQ(::mkdirat(folder.get(), "deep", 0700), 0);
    folder = Fd(::openat(folder.get(), "deep", O_RDONLY | O_CLOEXEC));
  }
  folder.reset();
  EXPECT_TRUE(remove_tree(root_ / "deep"));
  EXPECT_THAT(list_folder(root_), ElementsAre());
}

// Modes do not bind root, so this runs in a child that is another user.
[[noreturn]] void remove_closed_tree(const fs::path& root) {
  constexpr uid_t nobody = 65534;
  const bool ready = ::chmod(root.c_str(), 0777) == 0 && ::chdir(root.c_str()) == 0 &&
                     (::geteuid() != 0 || ::setuid(nobody) == 0) && make_folders("tree/a/b") &&
                     write_file("tree/a/b/f", "") && ::chmod("tree/a/b", 0500) == 0 &&
                     ::chmod("tree/a", 0) == 0 && ::chmod("tree", 0) == 0;
  ::_exit(ready && remove_tree("tree") ? 0 : 1);
}

TEST_F(Files, ATreeWithoutPermissionsIsRemoved) {
  EXPECT_EXIT(remove_closed_tree(root_), testing::ExitedWithCode(0), "");
  EXPECT_THAT(list_folder(root_), ElementsAre());
}

TEST_F(Files, ATemporaryFolderGoesWithItsLastOwner) {
  {
    auto first = TempFolder::make(root_);
    const TempFolder second = std::move(*first);
    EXPECT_TRUE(write_file(second.path() / "f", ""));
  }
  EXPECT_THAT(list_folder(root_), ElementsAre());
}

Command script(const std::string& text) {
  return {{"sh", "-c", text}, {{"PATH", "/usr/bin:/bin"}, {"WORD", "a b"}}, "/"};
}

TEST_F(Files, OnlyExecutableOnesArePrograms) {
  ASSERT_TRUE(make_folders(root_ / "a/tool") && make_folders(root_ / "b"));
  ASSERT_TRUE(write_file(root_ / "b/tool", "", 0644) && write_file(root_ / "tool", "", 0755));
  EXPECT_EQ(find_program("tool", fmt::format("{0}/a::{0}/b:{0}", root_.string())), root_ / "tool");
  EXPECT_EQ(find_program((root_ / "b/tool").string(), ""), std::nullopt);
}

TEST(Process, GetsItsEnvironmentAndFolderAndNoInput) {
  const auto output = run_program(script("cat; echo $WORD$HOME; pwd >&2; exit 3"), 60s).value();
  EXPECT_EQ(output.out, "a b\n");
  EXPECT_EQ(output.err, "/\n");
  EXPECT_EQ(output.status, 3);
}

TEST(Process, InheritsNoDescriptorAndNoIgnoredSignal) {
  const Fd inheritable(::fcntl(STDERR_FILENO, F_DUPFD, 50));
  const auto before = std::signal(SIGPIPE, SIG_IGN);
  const auto output = run_program(
      script(fmt::format("test -e /dev/fd/{} || kill -PIPE $$", inheritable.get())), 60s);
  std::signal(SIGPIPE, before);
  EXPECT_EQ(output.value().status, 128 + SIGPIPE);
}

TEST(Process, ExplainsWhyItDidNotRun) {
  EXPECT_EQ(run_program({{"no-such-tool"}}, 60s).error().message,
            "no-such-tool: command not found");
  EXPECT_THAT(run_program({{"/no/tool"}}, 60s).error().message, HasSubstr("cannot start /no/tool"));
  EXPECT_THAT(run_program(script("sleep 600"), 0s).error().message, HasSubstr("did not finish"));
}

TEST(Process, EndsWithItsOwnerAndTakesItsChildrenAlong) {
  Pipe pipe = make_pipe().value();
  {
    const auto process = Process::start(script("sleep 600 & echo; wait"), {-1, pipe.write.get()});
    ASSERT_TRUE(process);
    pipe.write.reset();
    char started = 0;
    ASSERT_EQ(::read(pipe.read.get(), &started, 1), 1);
  }
  // The pipe ends only when sleep has gone too.
  EXPECT_EQ(read_all(pipe.read.get(), 9).value(), "");
}

}  // namespace
}  // namespace gpu_runner
