#include "agent/git/local_repository.hpp"

#include "agent/common/mirrors/entry.hpp"
#include "agent/worker/checkout/checkout.hpp"
#include "support/text.hpp"
#include "tests/unit/agent/git_fixtures.hpp"

namespace gpu_runner {
namespace {

using namespace git_fixtures;
using testing::HasSubstr;

class Local : public testing::Test {
 protected:
  Local() { make_sample_repository(source_); }

  Result<CheckoutResult> check_out(const LocalRepository& local, const std::string& commit) {
    must(remove_tree(workspace_));
    must(make_folders(workspace_));
    return run_checkout({.inputs = {{"fetch-depth", "0"}},
                         .github = Object{{"ref", local.ref}, {"sha", commit}},
                         .origin = {.local_repository = local.root},
                         .workspace = workspace_,
                         .store = store_,
                         .log = [](std::string_view) {}});
  }

  std::string snapshot(const LocalRepository& local) {
    const fs::path entry =
        entry_paths(root_ / "state", StoreRequest::Kind::mirror, local.root.string()).folder;
    must(make_folders(entry));
    return must(snapshot_working_tree(local, entry));
  }

  TempFolder folder_ = must(TempFolder::make());
  fs::path root_ = fs::canonical(folder_.path());
  fs::path source_ = root_ / "user/demo";
  fs::path workspace_ = root_ / "workspace";
  PlainStore store_{root_ / "state"};
};

TEST_F(Local, DescribesHeadFromAnyFolderInside) {
  sh(source_, "git commit -q --allow-empty -m Subject -m Body");
  const LocalRepository local = must(find_local_repository(source_ / "link"));
  EXPECT_EQ(local.root, source_);
  EXPECT_EQ(local.commit, sh(source_, "git rev-parse HEAD"));
  EXPECT_EQ(local.ref, "refs/heads/main");
  EXPECT_EQ(local.default_branch, "main");
  EXPECT_EQ(local.author_name + ' ' + local.author_email, "Test test@example.invalid");
  EXPECT_EQ(local.message, "Subject\n\nBody");

  sh(source_, "git checkout -qf v1");
  EXPECT_EQ(must(find_local_repository(source_)).ref, "refs/tags/v1");
  sh(source_, "git checkout -q --detach main");
  EXPECT_EQ(must(find_local_repository(source_)).ref, "");
}

TEST_F(Local, ReadsServerAndNameFromOrigin) {
  const std::pair<std::string, std::string> cases[] = {
      {"https://forge.invalid/a/b.git", "https://forge.invalid a/b"},
      {"https://me:password@forge.invalid:3000/git/a/b/", "https://forge.invalid:3000/git a/b"},
      {"git@forge.invalid:a/b.git", "https://forge.invalid a/b"},
      {"ssh://git@forge.invalid:2222/a/b", "https://forge.invalid a/b"},
      {"/srv/git/a/b.git", " "},
      {"file:///srv/a/b", " "},
  };
  for (const auto& [url, expected] : cases) {
    sh(source_, "git config remote.origin.url " + url);
    const LocalRepository local = must(find_local_repository(source_));
    EXPECT_EQ(local.server_url + ' ' + local.name, expected) << url;
  }
}

TEST_F(Local, SaysWhyAFolderIsOfNoUse) {
  const std::pair<std::string, std::string> cases[] = {{"true", "not in a git repository"},
                                                       {"git init -q", "no commit yet"},
                                                       {"git init -q --bare", "bare repository"}};
  for (const auto& [setup, message] : cases) {
    must(remove_tree(workspace_));
    sh(workspace_, setup);
    const auto found = find_local_repository(workspace_);
    ASSERT_THAT(error_of(found), HasSubstr(message));
    EXPECT_EQ(found.error().kind, ErrorKind::bad_input);
  }
}

TEST_F(Local, SnapshotHoldsWhatGitWouldAddAndTouchesNothing) {
  const std::pair<std::string, bool> cases[] = {
      {"touch run.sh built.o; mkdir empty", false},
      {"git sparse-checkout set nothing", false},
      {"echo more >> run.sh", true},
      {"chmod -x run.sh", true},
      {"mkdir -p a/b; cp second.txt a/b/copy; ln -s a new-link; touch a/built.o", true},
      {"echo staged > staged.o; git add -f staged.o", true},
      {"rm -r src link; echo file > src; echo file > link", true},
      {"rm run.sh; mkdir run.sh; touch run.sh/inside", true},
      {"printf 'a\\r\\n' > new.bat", true},
  };
  for (const auto& [change, dirty] : cases) {
    SCOPED_TRACE(change);
    const fs::path clone = root_ / "user/clone";
    sh(root_ / "user", "rm -rf clone; cp -a demo clone; cd clone; " + change);
    const std::string before = fingerprint(clone);
    const LocalRepository local = must(find_local_repository(clone));
    EXPECT_EQ(must(has_uncommitted_changes(local)), dirty);
    const std::string commit = snapshot(local);
    EXPECT_EQ(commit != local.commit, dirty);
    must(check_out(local, commit));
    EXPECT_EQ(fingerprint(clone), before);
    EXPECT_EQ(sh(workspace_, "git rev-parse HEAD^{tree}"), sh(clone, "git add -A; git write-tree"));
  }
}

TEST_F(Local, SnapshotObeysTheUsersOwnIgnoreFile) {
  sh(root_ / "home", "git config -f .gitconfig core.excludesFile '~/rules'; echo .env > rules");
  sh(source_, "echo secret > .env");
  const LocalRepository local = must(find_local_repository(source_));
  EXPECT_NE(snapshot(local), local.commit);
  const std::string home = environment_variable("HOME");
  ::setenv("HOME", (root_ / "home").c_str(), 1);
  EXPECT_EQ(snapshot(local), local.commit);
  ::setenv("HOME", home.c_str(), 1);
}

TEST_F(Local, ChecksOutEveryKindOfClone) {
  sh(source_, "git config uploadpack.allowFilter true");
  const char* cases[] = {
      "git -C demo worktree add -q --detach ../clone topic/a",
      "git clone -q --shared demo clone",
      "git clone -q --depth 2 file://$PWD/demo clone",
      "git clone -q --filter=blob:none file://$PWD/demo clone",
      "git clone -q demo clone; cd clone; git gc -q; git commit -q --allow-empty -m loose",
  };
  for (const char* setup : cases) {
    SCOPED_TRACE(setup);
    sh(root_ / "user", fmt::format("rm -rf clone ../state; {}", setup));
    const std::string before = fingerprint(root_ / "user");
    const LocalRepository local = must(find_local_repository(root_ / "user/clone"));
    EXPECT_FALSE(must(has_uncommitted_changes(local)));
    must(check_out(local, local.commit));
    EXPECT_EQ(fingerprint(root_ / "user"), before);
    const std::string look = "git log --format=%H; git status --porcelain; ls";
    EXPECT_EQ(sh(workspace_, look), sh(local.root, look));
  }
}

TEST_F(Local, NamesWhatAPartialCloneLacks) {
  sh(root_ / "user",
     "git -C demo config uploadpack.allowFilter true; "
     "git clone -q --sparse --filter=blob:none file://$PWD/demo clone");
  const LocalRepository local = must(find_local_repository(root_ / "user/clone"));
  EXPECT_THAT(error_of(check_out(local, local.commit)), HasSubstr("partial clone"));
}

TEST_F(Local, ALinkAmongTheObjectsIsNotFollowed) {
  sh(source_,
     "echo hidden > ../hidden; mkdir -p .git/objects/aa; "
     "ln -s $PWD/../hidden .git/objects/aa/" +
         std::string(38, 'a'));
  const LocalRepository local = must(find_local_repository(source_));
  EXPECT_THAT(error_of(check_out(local, local.commit)), HasSubstr("not a plain file"));
  EXPECT_EQ(sh(root_, "grep -rl hidden state || true"), "");
}

}  // namespace
}  // namespace gpu_runner
