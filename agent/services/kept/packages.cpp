#include "agent/services/kept/packages.hpp"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstring>
#include <set>
#include <span>
#include <tuple>
#include <unordered_set>

#include "agent/common/system/parallel.hpp"
#include "protocol/value/json.hpp"
#include "support/text.hpp"

namespace gpu_runner::kept {
namespace {

// More than any record or answer's head that a tool writes.
constexpr std::size_t largest_record = 64 * kib;
constexpr std::string_view gzip_magic = "\x1f\x8b";
constexpr std::string_view zip_magic = "PK\3\4";

std::string before_last(const std::string& text, char mark) {
  return text.substr(0, text.rfind(mark));
}

bool holds_any(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return contains(text, part); });
}

// A user, a query and Anaconda's /t/TOKEN/ are the places for one.
bool may_hold_a_login(std::string_view url) {
  return holds_any(url, {"@", "?", "/t/"});
}

// pip stores an answer as MessagePack, where a short text follows a byte with its length.
std::string packed(std::string_view text) {
  constexpr unsigned short_text = 0xa0;
  return static_cast<char>(short_text | text.size()) + std::string(text);
}

// Readies the headers at the end of the file for later jobs. `size` is the body's, if known.
bool settle_pip_headers(const Written& home, const std::string& path, std::optional<off_t> size) {
  std::string text = home.end(path, largest_record);
  const std::size_t start = text.rfind(packed("headers"));
  if (start == std::string::npos) return false;
  text.erase(0, start);
  const std::string headers = to_lower(text);
  const auto has = [&](std::string_view name) { return contains(headers, packed(name)); };
  // Only an index is sent compressed.
  if (has("content-encoding") || has("authorization") || has("cookie") || has("set-cookie")) {
    return false;
  }
  if (size && has("content-length") &&
      !contains(headers, packed("content-length") + packed(std::to_string(*size)))) {
    return false;
  }
  if (contains(headers, "immutable")) return true;
  if (!has("etag")) return false;
  for (const std::string_view name : {"cache-control", "expires"}) {
    const std::size_t place = headers.find(packed(name));
    if (place != std::string::npos) text[place + 1] = '_';
  }
  return home.replace_end(path, text);
}

// uv's pointer to a wheel ends with its cache policy and the policy's length. The policy has the
// URL, and after it words of 64 bits: the request's time, the answer's, and what its headers said.
class UvPolicy {
 public:
  explicit UvPolicy(std::string_view pointer) {
    std::uint64_t length = 0;
    if (pointer.size() < sizeof length) return;
    const std::size_t length_start = pointer.size() - sizeof length;
    std::memcpy(&length, &pointer[length_start], sizeof length);
    if (length > length_start) return;
    const std::string_view policy = pointer.substr(length_start - length);
    const std::size_t name_end = policy.find(".whl");
    if (!policy.starts_with("http") || name_end == std::string_view::npos) return;
    // With the letter at which a query would start.
    url_ = policy.substr(0, name_end + std::strlen(".whl?"));
    words_.resize((policy.size() - url_.size()) / sizeof length);
    const std::size_t bytes = std::span(words_).size_bytes();
    if (bytes > 0) std::memcpy(words_.data(), &policy[policy.size() - bytes], bytes);
  }

  // Empty if the pointer has another form.
  [[nodiscard]] std::string_view url() const { return url_; }

  [[nodiscard]] bool is_immutable() const {
    // For these hosts uv makes that up, although PyTorch replaces its release candidates.
    if (holds_any(url_, {".pytorch.org/", ".nvidia.com/"})) return false;
    // An optional max-age is a 1 and the seconds. The flag comes nine words later.
    constexpr std::size_t to_flag = 9;
    constexpr std::uint64_t longest_age = 1'000'000'000;
    for (std::size_t at = 1; at + to_flag < words_.size(); ++at) {
      const bool is_age = words_[at - 1] == 1 && words_[at] >= day && words_[at] <= longest_age;
      if (is_age) return words_[at + to_flag] == 1;
    }
    return false;
  }

  // The pointer's new end, by which the answer is from 1970. Empty if its times were not found.
  [[nodiscard]] std::string outdated(std::time_t written) const {
    // Above it are negative offsets of 32 bits.
    constexpr std::uint64_t lowest_offset = 0xffff'0000;
    const auto is_recent = [&](std::uint64_t word) {
      return word + day >= static_cast<std::uint64_t>(written) && word < lowest_offset;
    };
    if (std::ranges::count_if(words_, is_recent) < 2) return {};
    std::vector<std::uint64_t> words = words_;
    std::ranges::replace_if(words, is_recent, 0);
    std::string bytes(words.size() * sizeof(std::uint64_t), '\0');
    std::memcpy(bytes.data(), words.data(), bytes.size());
    return bytes;
  }

 private:
  static constexpr std::uint64_t day = 86'400;

  std::string url_;
  std::vector<std::uint64_t> words_;
};

auto ordered(const timespec& time) {
  return std::pair(time.tv_sec, time.tv_nsec);
}

// An environment may share a wheel's files through links. A job can set any time of a file but that
// of its last change, and a folder's own tells of names that came or went.
bool is_as_unpacked(const Written& home, const fs::path& archive,
                    const std::vector<std::string>& paths, const struct stat& link) {
  const auto top = home.status(archive);
  if (!top) return false;
  // uv moves the folder to its place, and then makes the link, which it may make again later.
  const auto unpacked = std::min(ordered(top->st_ctim), ordered(link.st_mtim));
  std::set<fs::path> all{archive};
  for (fs::path path : paths) {
    while (all.insert(path).second) {
      path = path.parent_path();
    }
  }
  return std::ranges::all_of(all, [&](const fs::path& path) {
    const auto status = home.status(path);
    return status &&
           ordered(S_ISDIR(status->st_mode) ? status->st_mtim : status->st_ctim) <= unpacked;
  });
}

// Passes on the unpacked bytes, or those of a plain file. Says whether they were all there.
bool read_gzip(Fd file, std::size_t most, const std::function<void(std::string_view)>& take) {
  gzFile stream = ::gzdopen(file.get(), "r");
  if (stream == nullptr) return false;
  std::ignore = file.release();
  std::array<char, largest_record> block{};
  int count = 1;
  for (std::size_t read = 0; count > 0 && read < most; read += block.size()) {
    count = ::gzread(stream, block.data(), block.size());
    if (count > 0) take({block.data(), static_cast<std::size_t>(count)});
  }
  return ::gzclose(stream) == Z_OK && count == 0;
}

// pip writes a file aside, and then moves it to its folder.
bool is_as_pip_left_it(const Written& home, const std::string& path) {
  const auto file = home.status(path);
  const auto folder = home.status(before_last(path, '/'));
  return file && folder && ordered(file->st_mtim) <= ordered(folder->st_mtim);
}

// Every SHA-256 that is written out in these answers, as an index has one for each of its files.
std::unordered_set<std::string> hashes_in(const Written& home, const Paths& answers) {
  constexpr std::size_t largest_index = 64 * mib;
  constexpr std::size_t digits = 64;
  constexpr std::size_t most_hashes = 2'000'000;
  std::unordered_set<std::string> hashes;
  std::string word;
  const auto take = [&](std::string_view text) {
    for (const char letter : text) {
      if (std::isxdigit(static_cast<unsigned char>(letter)) != 0) {
        word += letter;
        continue;
      }
      if (word.size() == digits && hashes.size() < most_hashes) hashes.insert(word);
      word.clear();
    }
  };
  for (const std::string& path : answers) {
    if (home.start(path, zip_magic.size()) == zip_magic) continue;
    read_gzip(home.open(path), largest_index, take);
  }
  return hashes;
}

// Where conda and mamba note a package's URL and hashes.
std::string record_of(const std::string& archive) {
  const std::string folder = before_last(archive, '.');
  return (archive.ends_with(".bz2") ? before_last(folder, '.') : folder) +
         "/info/repodata_record.json";
}

// The URL from which the archive came, or nothing if it is not what the record describes.
std::string origin_of(const Written& home, const std::string& archive, const std::string& record) {
  const Value fields =
      parse_json(home.start(record, largest_record).value_or("")).value_or(Value());
  const std::string& url = fields["url"].string();
  const std::string& hash = fields["sha256"].string();
  return url.starts_with("http") && !hash.empty() && hash == home.sha256(archive) ? url : "";
}

}  // namespace

Paths sound_pip_downloads(const Written& home, Paths bodies, Ending ending) {
  if (ending == Ending::succeeded) return bodies;
  const auto listed = hashes_in(home, bodies);
  std::ignore = for_each_at_once(bodies.size(), useful_threads(), [&](std::size_t index) {
    if (!listed.contains(home.sha256(bodies[index]))) bodies[index].clear();
    return Result<>();
  });
  std::erase(bodies, "");
  return bodies;
}

Files pip_download(const Written& home, const std::string& body) {
  const std::string head = before_last(body, '.');
  const std::string start = home.start(body, zip_magic.size()).value_or("");
  const auto status = home.status(body);
  if (!status || (start != zip_magic && !start.starts_with(gzip_magic))) return {};
  if (!is_as_pip_left_it(home, body) || !settle_pip_headers(home, head, status->st_size)) return {};
  return {{body, body}, {head, head}};
}

// Before pip 23.3 one file had the body, after a few bytes, and then the headers.
Files old_pip_download(const Written& home, const std::string& answer) {
  constexpr std::size_t to_body = 32;
  const std::string start = home.start(answer, to_body).value_or("");
  if (!holds_any(start, {zip_magic, gzip_magic}) || !is_as_pip_left_it(home, answer)) return {};
  return settle_pip_headers(home, answer, std::nullopt) ? Files{{answer, answer}} : Files();
}

Files uv_wheel(const Written& home, const std::string& pointer) {
  const std::string link = before_last(pointer, '.');
  // An older uv writes the whole path of the home into the link.
  const fs::path target = home.link(link);
  const std::string bucket = target.parent_path().filename();
  const auto linked = home.status(link);
  const std::string name = target.filename();
  if (!linked || !bucket.starts_with("archive-v") || name.empty() || name[0] == '.') return {};
  const std::string text = home.end(pointer, largest_record);
  const UvPolicy policy(text);
  // It stores the request's headers that the answer depends on.
  if (policy.url().empty() || may_hold_a_login(policy.url()) ||
      contains(to_lower(text), "authorization")) {
    return {};
  }
  const fs::path archive = fs::path(".cache/uv") / bucket / name;

  // uv installs from a pointer that is a plain file without looking at its URL or age. Through a
  // link it finds it only when it is about to download, and then it looks at both.
  const fs::path aside = link + ".kept";
  Files files{{link, "", archive.lexically_relative(aside.parent_path())},
              {pointer, "", aside.filename()},
              {aside, pointer}};
  const Paths paths = home.files_at(archive, Written::EmptyFolders::listed);
  const auto is_record = [](const std::string& path) {
    return path.ends_with(".dist-info/RECORD");
  };
  if (std::ranges::none_of(paths, is_record) || !is_as_unpacked(home, archive, paths, *linked)) {
    return {};
  }
  for (const std::string& path : home.files_at(archive)) {
    files.push_back({path, path});
  }
  if (policy.is_immutable()) return files;
  const std::string end = policy.outdated(linked->st_mtim.tv_sec);
  return !end.empty() && home.replace_end(pointer, end) ? files : Files();
}

// conda uses no archive without its record, and unpacks every such archive whenever it starts.
Files conda_package(const Written& home, const std::string& archive) {
  const std::string record = record_of(archive);
  // At a job's end, setup-miniconda moves the unpacked packages to a folder beside its own.
  const std::string folder = before_last(archive, '/');
  for (const std::string& place : home.find(folder + '*')) {
    const std::string found = place + record.substr(folder.size());
    const std::string url = origin_of(home, archive, found);
    if (!url.empty() && !may_hold_a_login(url)) return {{archive, archive}, {record, found}};
  }
  return {};
}

// Every mamba also looks in ~/.mamba/pkgs. Its own folder must not exist before it is installed.
Files mamba_package(const Written& home, const std::string& archive) {
  if (origin_of(home, archive, record_of(archive)).empty()) return {};
  return {{".mamba" + archive.substr(archive.find("/pkgs/")), archive}};
}

// The rest are indexes, which nothing leads to.
Files npm_package(const Written& home, const std::string& path) {
  return home.start(path, gzip_magic.size()) == gzip_magic ? Files{{path, path}} : Files();
}

// cargo writes it in place, and never checks it again.
Files cargo_crate(const Written& home, const std::string& path) {
  // The most that cargo unpacks.
  constexpr std::size_t largest = 512 * mib;
  const bool is_whole = home.start(path, gzip_magic.size()) == gzip_magic &&
                        read_gzip(home.open(path), largest, [](std::string_view) {});
  return is_whole ? Files{{path, path}} : Files();
}

}  // namespace gpu_runner::kept
