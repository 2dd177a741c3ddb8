#include "agent/git/pack_writer.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <zlib.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>

#include "agent/common/mirrors/checksum.hpp"
#include "agent/common/system/parallel.hpp"
#include "agent/git/library.hpp"

// gitformat-pack(5) describes both files.
// gitformat-pack(5) describes both files.

namespace gpu_runner::git {
namespace {

// Finds the stored bytes of objects in a pack, without unpacking them.

// In a pack's index, marks an offset as the number of one in the table of 64-bit offsets.
constexpr std::uint32_t large_offset_mark = 1U << 31;
constexpr std::string_view pack_index_start{"\377tOc\0\0\0\2", 8};

[[nodiscard]] std::uint32_t crc_of(std::string_view bytes, std::uint32_t before = 0);

class StoredPack {
 public:
  struct Entry {
    // Its type and size.
    std::string_view header;
    // The id of a delta's base, as bytes; else empty.
    std::string_view base;
    // Compressed.
    std::string_view data;
    // Of all its stored bytes.
    std::uint32_t crc = 0;
  };

  // Nothing if it is damaged or its index is not of version 2.
  [[nodiscard]] static std::optional<StoredPack> open(const fs::path& index);

  [[nodiscard]] std::size_t size() const { return pack_->size(); }

  // An object's number in the index.
  [[nodiscard]] std::optional<std::uint32_t> find(const git_oid& id) const;
  [[nodiscard]] std::uint64_t offset_of(std::uint32_t number) const;
  // Nothing if it is damaged.
  [[nodiscard]] std::optional<Entry> read(std::uint32_t number);

 private:
  using Mapping = std::shared_ptr<const std::string_view>;
  using Place = std::pair<std::uint64_t, std::uint32_t>;

  StoredPack(Mapping index, Mapping pack) : index_(std::move(index)), pack_(std::move(pack)) {}

  [[nodiscard]] static Mapping map(const fs::path& path);
  [[nodiscard]] std::uint32_t word_at(std::size_t offset) const;
  [[nodiscard]] std::string_view id_of(std::uint32_t number) const;
  // The first object at or after an offset.
  [[nodiscard]] Place place_from(std::uint64_t offset);

  Mapping index_;
  Mapping pack_;
  std::size_t count_ = 0;
  // The objects' offsets and numbers in the pack's order, and its end. Made at the first need.
  std::vector<Place> places_;
};

constexpr std::size_t word = 4;

constexpr std::size_t id_size = GIT_OID_RAWSZ;

constexpr std::size_t counts_start = pack_index_start.size();

constexpr std::size_t ids_start = counts_start + (256 * word);

// In a number of varying length, each byte but the last has its highest bit set.
std::string_view take_number(std::string_view& bytes) {
  const auto* last = std::ranges::find_if(bytes, [](unsigned char byte) { return byte < 0x80; });
  const std::string_view number = bytes.substr(0, last - bytes.begin() + 1);
  bytes.remove_prefix(number.size());
  return number;
}

std::uint64_t distance_in(std::string_view number) {
  auto distance = static_cast<std::uint64_t>(-1);
  for (const unsigned char byte : number) {
    distance = ((distance + 1) << 7) | (byte & 0x7fU);
  }
  return distance;
}

std::uint32_t crc_of(std::string_view bytes, std::uint32_t before) {
  return ::crc32_z(before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::optional<StoredPack> StoredPack::open(const fs::path& index) {
  StoredPack pack(map(index), map(fs::path(index).replace_extension(".pack")));
  if (!pack.index_ || !pack.pack_ || !pack.index_->starts_with(pack_index_start)) {
    return std::nullopt;
  }
  pack.count_ = pack.word_at(ids_start - word);
  const std::string_view table = *pack.index_;
  const std::size_t least = ids_start + (pack.count_ * (id_size + 2 * word)) + (2 * checksum_size);
  const bool is_sound =
      table.size() >= least &&
      pack.pack_->ends_with(table.substr(table.size() - (2 * checksum_size), checksum_size));
  return is_sound ? std::optional(std::move(pack)) : std::nullopt;
}

std::optional<std::uint32_t> StoredPack::find(const git_oid& id) const {
  const std::size_t first = id.id[0];
  std::size_t low = first == 0 ? 0 : word_at(counts_start + ((first - 1) * word));
  std::size_t high = std::min<std::size_t>(word_at(counts_start + (first * word)), count_);
  while (low < high) {
    const auto middle = static_cast<std::uint32_t>((low + high) / 2);
    const int order = id_of(middle).compare(raw_bytes(id));
    if (order == 0) return middle;
    if (order < 0) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return std::nullopt;
}

std::uint64_t StoredPack::offset_of(std::uint32_t number) const {
  const std::size_t offsets = ids_start + (count_ * (id_size + word));
  const std::uint32_t small = word_at(offsets + (number * word));
  if ((small & large_offset_mark) == 0) return small;
  const std::size_t large = offsets + (count_ * word) + ((small & ~large_offset_mark) * word * 2);
  return (std::uint64_t{word_at(large)} << 32) | word_at(large + word);
}

std::optional<StoredPack::Entry> StoredPack::read(std::uint32_t number) {
  const std::uint64_t offset = offset_of(number);
  if (offset >= size() - checksum_size) return std::nullopt;
  Entry entry{.data = pack_->substr(offset, place_from(offset + 1).first - offset),
              .crc = word_at(ids_start + (count_ * id_size) + (number * word))};
  if (crc_of(entry.data) != entry.crc) return std::nullopt;
  entry.header = take_number(entry.data);
  const unsigned type = (static_cast<unsigned char>(entry.header[0]) >> 4) & 7U;
  if (type == GIT_OBJECT_REF_DELTA) {
    entry.base = entry.data.substr(0, id_size);
    entry.data.remove_prefix(entry.base.size());
  } else if (type == GIT_OBJECT_OFS_DELTA) {
    const std::uint64_t wanted = offset - distance_in(take_number(entry.data));
    if (wanted >= offset) return std::nullopt;
    const auto [found, base] = place_from(wanted);
    if (found != wanted) return std::nullopt;
    entry.base = id_of(base);
  }
  return entry.data.empty() ? std::nullopt : std::optional(entry);
}

StoredPack::Mapping StoredPack::map(const fs::path& path) {
  const auto file = open_file(path, O_RDONLY);
  struct stat status{};
  if (!file || ::fstat(file->get(), &status) != 0) return nullptr;
  const auto size = static_cast<std::size_t>(status.st_size);
  void* start = ::mmap(nullptr, size, PROT_READ, MAP_SHARED, file->get(), 0);
  if (start == MAP_FAILED) return nullptr;
  const auto release = [start, size](const std::string_view* bytes) {
    ::munmap(start, size);
    delete bytes;
  };
  return {new std::string_view(static_cast<const char*>(start), size), release};
}

// Zero beyond the end.
std::uint32_t StoredPack::word_at(std::size_t offset) const {
  std::uint32_t value = 0;
  if (offset + word <= index_->size()) index_->copy(reinterpret_cast<char*>(&value), word, offset);
  return ntohl(value);
}

std::string_view StoredPack::id_of(std::uint32_t number) const {
  return index_->substr(ids_start + (number * id_size), id_size);
}

StoredPack::Place StoredPack::place_from(std::uint64_t offset) {
  if (places_.empty()) {
    places_.reserve(count_ + 1);
    for (std::uint32_t number = 0; number < count_; ++number) {
      places_.emplace_back(offset_of(number), number);
    }
    places_.emplace_back(size() - checksum_size, 0);
    std::ranges::sort(places_);
  }
  return *std::ranges::lower_bound(places_, offset, {}, &Place::first);
}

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
