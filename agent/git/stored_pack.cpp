#include "agent/git/stored_pack.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <zlib.h>

#include <algorithm>

#include "agent/common/mirrors/checksum.hpp"
#include "agent/git/library.hpp"

// gitformat-pack(5) describes both files.
namespace gpu_runner::git {
namespace {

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

}  // namespace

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

}  // namespace gpu_runner::git
