#include "agent/git/pack_writer.hpp"

#include <zlib.h>

#include <algorithm>
#include <atomic>
#include <initializer_list>
#include <mutex>

#include "agent/common/mirrors/checksum.hpp"
#include "agent/common/system/parallel.hpp"
#include "agent/git/library.hpp"
#include "agent/git/stored_pack.hpp"

// gitformat-pack(5) describes both files.
namespace gpu_runner::git {
namespace {

// Small enough to stay in the processor's cache between hashing and writing.
constexpr std::size_t pack_block_size = 256 * kib;

// Mostly only the files of the last few commits have to be written anew. Compressing them would
// take a tenth of a warm checkout's time to save this much at most.
constexpr std::size_t left_uncompressed = 4 * mib;

struct Chosen {
  git_oid id;
  std::uint32_t crc = 0;
  // Zero until it is written.
  std::uint64_t offset = 0;
  bool is_in_earlier_pack = false;

  [[nodiscard]] std::string_view key() const { return raw_bytes(id); }
};

std::string entry_header(git_object_t type, std::size_t size) {
  std::string header(1, static_cast<char>((type << 4) | (size & 0xf)));
  for (size >>= 4; size != 0; size >>= 7) {
    header.back() |= '\x80';
    header += static_cast<char>(size & 0x7f);
  }
  return header;
}

// The largest first: its deltas are the best.
std::vector<StoredPack> packs_in(const fs::path& objects) {
  std::vector<StoredPack> packs;
  for (const std::string& name : list_folder(objects / "pack")) {
    auto pack = name.ends_with(".idx") ? StoredPack::open(objects / "pack" / name) : std::nullopt;
    if (pack) packs.push_back(std::move(*pack));
  }
  std::ranges::sort(packs, std::greater(), &StoredPack::size);
  return packs;
}

class PackWriter {
 public:
  // `ids` are sorted, and each is there once.
  PackWriter(const std::vector<git_oid>& ids, int file) : file_(file) {
    chosen_.reserve(ids.size());
    for (const git_oid& id : ids) {
      chosen_.push_back({id});
    }
    put_numbers(block_, 2, chosen_.size());
  }

  // Only the first pack that has an object may give it as a delta. Otherwise two packs could make
  // two objects each other's base.
  Result<> copy_from(StoredPack& pack) {
    std::vector<std::tuple<std::uint64_t, std::uint32_t, Chosen*>> found;
    for (Chosen& object : chosen_) {
      const auto number = object.offset == 0 ? pack.find(object.id) : std::nullopt;
      if (number) found.emplace_back(pack.offset_of(*number), *number, &object);
    }
    std::ranges::sort(found);
    for (const auto& [offset, number, object] : found) {
      const bool is_first = !std::exchange(object->is_in_earlier_pack, true);
      const auto entry = pack.read(number);
      if (!entry) continue;
      if (entry->base.empty()) {
        TRY(add(*object, entry->crc, {entry->header, entry->data}));
      } else if (is_first && std::ranges::binary_search(chosen_, entry->base, {}, &Chosen::key)) {
        std::string header = std::string(entry->header).append(entry->base);
        header[0] |= GIT_OBJECT_REF_DELTA << 4;
        TRY(add(*object, crc_of(entry->data, crc_of(header)), {header, entry->data}));
      }
    }
    return {};
  }

  // Damage shows here, as copy_from() passes over it.
  Result<> compress_the_rest(const fs::path& objects) {
    std::vector<Chosen*> rest;
    for (Chosen& object : chosen_) {
      if (object.offset == 0) rest.push_back(&object);
    }
    start_library();
    ObjectDatabase database;
    TRY(check(git_odb_open(database.out(), objects.c_str()), "open " + objects.string()));
    std::mutex mutex;
    return for_each_at_once(rest.size(), useful_threads(), [&](std::size_t number) -> Result<> {
      TRY_ASSIGN(const std::string entry, compressed(database, rest[number]->id));
      const std::uint32_t crc = crc_of(entry);
      const std::scoped_lock held(mutex);
      return add(*rest[number], crc, {entry});
    });
  }

  Result<> finish(int index) {
    TRY(flush());
    const std::string checksum = sum_.finish();
    TRY(write_to(file_, checksum));
    std::string table = encode_index() + checksum;
    append_checksum(table);
    return write_to(index, table);
  }

 private:
  static Result<> write_to(int file, std::string_view bytes) {
    const auto written = write_all(file, bytes);
    if (written) return {};
    return fail("cannot write the repository's objects: {}", written.error().message);
  }

  Result<std::string> compressed(git_odb* database, const git_oid& id) {
    Handle<git_odb_object, git_odb_object_free> object;
    TRY(check(git_odb_read(object.out(), database, &id), "read the object " + to_text(&id)));
    const std::size_t size = git_odb_object_size(object);
    std::string entry = entry_header(git_odb_object_type(object), size);
    const std::size_t start = entry.size();
    const int level = (unpacked_ += size) <= left_uncompressed ? Z_NO_COMPRESSION : Z_BEST_SPEED;
    uLongf length = ::compressBound(size);
    entry.resize(start + length);
    if (::compress2(reinterpret_cast<Bytef*>(&entry[start]), &length,
                    static_cast<const Bytef*>(git_odb_object_data(object)), size, level) != Z_OK) {
      return fail("cannot compress the object {}: out of memory", to_text(&id));
    }
    entry.resize(start + length);
    return entry;
  }

  Result<> add(Chosen& object, std::uint32_t crc, std::initializer_list<std::string_view> parts) {
    object.offset = written_ + block_.size();
    object.crc = crc;
    for (std::string_view part : parts) {
      while (!part.empty()) {
        const std::string_view piece = part.substr(0, pack_block_size - block_.size());
        block_ += piece;
        part.remove_prefix(piece.size());
        if (block_.size() == pack_block_size) TRY(flush());
      }
    }
    return {};
  }

  Result<> flush() {
    sum_.update(block_);
    TRY(write_to(file_, block_));
    written_ += block_.size();
    block_.clear();
    return {};
  }

  [[nodiscard]] std::string encode_index() const {
    std::string counts(pack_index_start);
    for (int first = 0; first < 256; ++first) {
      const auto end = std::ranges::partition_point(
          chosen_, [&](const Chosen& object) { return object.id.id[0] <= first; });
      put_numbers(counts, end - chosen_.begin());
    }
    std::string ids;
    std::string crcs;
    std::string offsets;
    std::string large;
    for (const Chosen& object : chosen_) {
      ids += object.key();
      put_numbers(crcs, object.crc);
      if (object.offset < large_offset_mark) {
        put_numbers(offsets, object.offset);
      } else {
        put_numbers(offsets, large_offset_mark | (large.size() / sizeof object.offset));
        put_numbers(large, object.offset >> 32, object.offset);
      }
    }
    return counts + ids + crcs + offsets + large;
  }

  int file_;
  std::vector<Chosen> chosen_;
  std::string block_ = "PACK";
  std::uint64_t written_ = 0;
  std::atomic<std::size_t> unpacked_ = 0;
  Sha1 sum_;
};

}  // namespace

Result<> write_pack(const fs::path& objects, std::vector<git_oid> ids, int pack, int index) {
  std::ranges::sort(ids, {}, raw_bytes);
  ids.erase(std::ranges::unique(ids, {}, raw_bytes).begin(), ids.end());
  PackWriter writer(ids, pack);
  for (StoredPack& stored : packs_in(objects)) {
    TRY(writer.copy_from(stored));
  }
  TRY(writer.compress_the_rest(objects));
  return writer.finish(index);
}

}  // namespace gpu_runner::git
