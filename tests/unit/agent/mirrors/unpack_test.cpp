#include "agent/services/mirrors/unpack.hpp"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>

#include "tests/unit/agent/git_fixtures.hpp"

namespace gpu_runner {
namespace {

using namespace git_fixtures;
using testing::HasSubstr;

struct Entry {
  enum class Type { file, folder, soft_link, hard_link, fifo };

  std::string path;
  Type type = Type::file;
  // A file's content, or a link's target.
  std::string text = "x";
  mode_t mode = 0644;
};
using enum Entry::Type;

void write_entry(archive* writer, const Entry& entry) {
  archive_entry* header = archive_entry_new();
  archive_entry_set_pathname(header, entry.path.c_str());
  archive_entry_set_perm(header, entry.mode);
  constexpr unsigned types[] = {AE_IFREG, AE_IFDIR, AE_IFLNK, AE_IFREG, AE_IFIFO};
  archive_entry_set_filetype(header, types[static_cast<int>(entry.type)]);
  if (entry.type == soft_link) archive_entry_set_symlink(header, entry.text.c_str());
  if (entry.type == hard_link) archive_entry_set_hardlink(header, entry.text.c_str());
  archive_entry_set_size(header, entry.type == file ? std::ssize(entry.text) : 0);
  archive_write_header(writer, header);
  if (entry.type == file) archive_write_data(writer, entry.text.data(), entry.text.size());
  archive_entry_free(header);
}

class Unpack : public testing::Test {
 protected:
  void pack(const std::vector<Entry>& entries) {
    archive* writer = archive_write_new();
    archive_write_set_format_pax_restricted(writer);
    archive_write_add_filter_gzip(writer);
    archive_write_open_filename(writer, (root_ / "archive").c_str());
    for (const auto& entry : entries) {
      write_entry(writer, entry);
    }
    archive_write_free(writer);
  }

  Result<> unpack(const UnpackOptions& options = {}) {
    must(remove_tree(target_));
    must(make_folders(target_));
    return unpack_archive(must(open_file(root_ / "archive", O_RDONLY)).get(), target_, options);
  }

  TempFolder folder_ = must(TempFolder::make());
  fs::path root_ = folder_.path();
  fs::path target_ = root_ / "store/target";
};

TEST_F(Unpack, StripsTheTopFolderAndEvensOutModes) {
  pack({{"./top/", folder},
        {"top/bin/", folder, "", 0700},
        {"top/bin/run", file, "script", 06777},
        {"top/lib/deep/grüße", file, "text", 0600},
        {"top/lib/deep/run", soft_link, "../../bin/run"},
        {"top/again", hard_link, "top/bin/run"}});
  must(unpack());
  EXPECT_EQ(sh(target_, "find . -mindepth 1 -printf '%P %y %m\\n' | sort; cat lib/deep/run again"),
            "again f 755\nbin d 755\nbin/run f 755\nlib d 755\nlib/deep d 755\n"
            "lib/deep/grüße f 644\nlib/deep/run l 777\nscriptscript");
}

TEST_F(Unpack, NothingLeavesTheFolder) {
  sh(root_ / "store", "echo mine > outside");
  const std::string outside = root_ / "store/outside";
  struct Case {
    std::vector<Entry> entries;
    std::string message;
  };
  const Case cases[] = {
      {{{"top/../outside"}}, "leaves the folder"},
      {{{outside}}, "leaves the folder"},
      {{{"top/l", soft_link, outside}}, "may lead out"},
      {{{"top/a/l", soft_link, "../../outside"}}, "may lead out"},
      {{{"top/here", soft_link, "."}, {"top/l", soft_link, "here/../outside"}}, "may lead out"},
      {{{"top/here", soft_link, "."}, {"top/here/l", soft_link, "../outside"}},
       "leads through 'here'"},
      {{{"top/l", soft_link, "file"}, {"top/l"}}, "File exists"},
      {{{"top/h", hard_link, outside}}, "leaves the folder"},
      {{{"top/h", hard_link, "top/../outside"}}, "leaves the folder"},
      {{{"top/a/l", soft_link, "../outside"}, {"top/h", hard_link, "top/a/l"}},
       "does not name a file"},
      {{{"top/p", fifo}}, "device, pipe or socket"},
      {{{"top/a"}, {"other/b"}}, "exactly one top folder"},
      {{{"loose"}}, "exactly one top folder"},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.entries.back().path + " -> " + c.entries.back().text);
    pack(c.entries);
    EXPECT_THAT(error_of(unpack()), HasSubstr(c.message));
    EXPECT_EQ(sh(root_ / "store", "ls; cat outside; stat -c %h outside"),
              "outside\ntarget\nmine\n1");
  }
}

TEST_F(Unpack, NamesLimitsAndDamage) {
  pack({{"top/a", file, std::string(mib, 'a')}, {"top/b", file, std::string(mib, 'b')}});
  must(unpack({.most_bytes = 2 * mib, .most_entries = 2}));
  EXPECT_THAT(error_of(unpack({.most_bytes = mib})), HasSubstr("more than 1 MiB"));
  EXPECT_THAT(error_of(unpack({.most_entries = 1})), HasSubstr("more than 1 entries"));
  sh(root_, "gzip -dc < archive > plain; head -c 1500000 plain > archive");
  EXPECT_THAT(error_of(unpack()), HasSubstr("damaged"));
  sh(root_, "echo '<html>' > archive");
  EXPECT_THAT(error_of(unpack()), HasSubstr("not a tar archive"));
}

}  // namespace
}  // namespace gpu_runner
