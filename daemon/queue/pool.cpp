#include "daemon/queue/pool.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

// The node's own models would not do: none is known while its driver is down.
constexpr auto gpu_words = std::to_array<const char*>(
    {"*gpu*",    "nvidia*",   "cuda*",         "cudnn*",          "cu1[0-9][0-9]", "tesla",
     "geforce*", "rtx*",      "amd",           "rocm*",           "hip",           "radeon*",
     "instinct", "gfx[0-9]*", "mi[0-9][0-9]*", "[abhpv][1238]00", "a[2-6][05]00",  "g[bh][23]00",
     "a10g",     "l40s"});

// Within a longer label, these could as well name a rack.
constexpr auto short_models =
    std::to_array<const char*>({"[lt]4", "a[134]0", "a16", "[hl]20", "l40"});

// As in "no-gpu" and "amd-cpu".
constexpr auto contrary_words =
    std::to_array<const char*>({"no", "non", "without", "nogpu", "nongpu", "cpu", "epyc"});

Failure no_route(const std::vector<Pool>& pools, const std::vector<std::string>& labels) {
  std::vector<std::string> offered;
  for (const auto& pool : pools) {
    add_labels(offered, pool.labels);
  }
  const auto unknown = std::ranges::find_if(
      labels, [&](const std::string& label) { return !includes_ignoring_case(offered, label); });
  const auto cause = unknown == labels.end()
                         ? fmt::format("no one pool has all of the labels {}", join(labels, ", "))
                         : fmt::format("no pool has the label '{}'", *unknown);
  const auto hint = unknown == labels.end() ? "" : did_you_mean(*unknown, offered);
  return bad_input("{}; this node offers {}{}", cause, join(offered, ", "), hint);
}

}  // namespace

Result<const Pool*> route(const std::vector<Pool>& pools, const std::vector<std::string>& labels) {
  const auto rank = [&](const Pool& pool) {
    return std::pair(pool.gpus == 0 && !includes_ignoring_case(labels, pool.name), pool.gpus);
  };
  const Pool* smallest = nullptr;
  for (const auto& pool : pools) {
    if (!has_labels(pool, labels)) continue;
    if (smallest == nullptr || rank(pool) < rank(*smallest)) smallest = &pool;
  }
  if (smallest == nullptr) return no_route(pools, labels);
  return smallest;
}

bool speaks_of_gpus(const std::string& label) {
  std::string text = to_lower(label);
  std::ranges::replace_if(text, [](unsigned char c) { return std::isalnum(c) == 0; }, ' ');
  const auto words = split(text, ' ');
  const auto has = [&](const char* pattern) {
    return std::ranges::any_of(
        words, [&](const std::string& word) { return ::fnmatch(pattern, word.c_str(), 0) == 0; });
  };
  if (words.size() == 1 && std::ranges::any_of(short_models, has)) return true;
  return std::ranges::any_of(gpu_words, has) && std::ranges::none_of(contrary_words, has);
}

void add_labels(Labels& labels, const Labels& more) {
  for (const auto& label : more) {
    if (!includes_ignoring_case(labels, label)) labels.push_back(label);
  }
}

bool has_labels(const Pool& pool, const Labels& labels) {
  return std::ranges::all_of(
      labels, [&](const std::string& label) { return includes_ignoring_case(pool.labels, label); });
}

Labels labels_of_pool(const Pool& pool, Labels labels) {
  std::erase_if(labels, [&](const std::string& label) { return !has_labels(pool, {label}); });
  return labels;
}

Labels common_labels_for(int gpus, Labels labels) {
  if (gpus == 0) std::erase_if(labels, speaks_of_gpus);
  return labels;
}

std::vector<Pool> pools_of_group(std::vector<Pool> pools, const std::string& group) {
  const auto is_in = [&](const Pool& pool) { return equals_ignoring_case(pool.group, group); };
  const bool is_own = std::ranges::any_of(pools, is_in);
  std::erase_if(pools,
                [&](const Pool& pool) { return is_own ? !is_in(pool) : !pool.group.empty(); });
  return pools;
}

std::vector<Pool> with_common_labels(std::vector<Pool> pools, const Labels& labels) {
  for (Pool& pool : pools) {
    add_labels(pool.labels, common_labels_for(pool.gpus, labels));
  }
  return pools;
}

}  // namespace gpu_runner
