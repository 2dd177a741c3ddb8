#include "daemon/workflow/survey/labels.hpp"

#include <algorithm>
#include <cctype>
#include <utility>
#include <vector>

#include "protocol/workflow/script.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// These are patterns for matches_any().
constexpr std::string_view nvidia_models =
    "[abhpv][1238]00 a10 a10g a16 a[34]0 a[2-6][05]00 l4 l[24]0 l40s h20 t4 k80 m60 g[bh][23]00 "
    "gb10 rtx?* gtx?* titan[vx] [2-5]0[5-9]0 [2-5]0[5-9]0ti sm[5-9][0-9] sm[5-9][0-9]a "
    "sm1[0-9][0-9] sm1[0-9][0-9]a hopper blackwell";
constexpr std::string_view amd_models =
    "mi[0-9][0-9] mi[0-9][0-9x][0-9x] mi[0-9][0-9][0-9][xa] gfx[0-9]* [rc]dna[1-9]* navi[0-9]* "
    "w[67][0-9]00 r9[0-9]00 rx[5-9][0-9][0-9]0* [679][0-9][0-9]0xt* v[67][12]0";
constexpr std::string_view nvidia_words = "nvidia* cuda* cudnn* cu1[0-9][0-9] tesla geforce rtx";
constexpr std::string_view amd_words = "rocm* amdgpu hip radeon* instinct";
// Beside these a vendor's name is that of a project or of what is built.
constexpr std::string_view builder_words = "*cpu* build* *builder* compile* scale highmem* general";

constexpr std::pair<std::string_view, std::string_view> foreign_words[] = {
    {"tpu* [0-9]tpu ct[4-7][elp]*", "a TPU"},
    {"xpu gaudi* hpu pvc bmg", "an accelerator of Intel"},
    {"npu* [0-9]npu ascend* 910[bc]*", "an NPU"},
    {"neuron inf[12] trn[12]*", "an accelerator of AWS"},
    {"ppc64* s390* riscv* loongarch*", "another architecture"},
#if defined(__aarch64__)
    {"x64 amd64 x86*", "x86-64"},
#else
    {"arm arm64* armv[78]* aarch64 graviton* [cmrt][4-9]g [cmr][6-9]g[dn] g5g t2a c4a", "Arm"},
#endif
};

// An architecture or series, and the models in it.
constexpr std::pair<std::string_view, std::string_view> model_series[] = {
    {"gfx906", "mi50 mi60"},
    {"gfx908", "mi100"},
    {"gfx90a mi200 mi2xx", "mi2*"},
    {"gfx94? mi3xx", "mi30* mi325*"},
    {"gfx95? mi35x mi3xx", "mi35*"},
    {"rdna3 w7[89]00 *7900*", "gfx110*"},
    {"rdna4 r9700", "gfx120*"},
    {"sm70", "v100"},
    {"sm75", "t4"},
    {"sm80", "a100 a30"},
    {"sm86 a10g", "a10 a10g"},
    {"sm89", "l4 l40 l40s"},
    {"sm90* hopper", "h[128]00 h20 gh200"},
    {"sm10* blackwell", "b[23]00 gb[23]00"},
};

struct InstanceFamily {
  std::string_view names;
  std::string_view model;
  // For the sizes that have 2, 4 and 8 GPUs. The others have one.
  std::string_view of_two;
  std::string_view of_four;
  std::string_view of_eight;
};

// Those of Amazon EC2.
constexpr InstanceFamily instance_families[] = {
    {"g3", "m60", "8xl*", "16xl*", ""},
    {"g4dn", "t4", "", "12xl*", "metal"},
    {"g4ad", "gfx1011", "8xl*", "16xl*", ""},
    {"g5", "a10g", "", "12xl* 24xl*", "48xl*"},
    {"g6 gr6", "l4", "", "12xl* 24xl*", "48xl*"},
    {"g6e", "l40s", "", "12xl* 24xl*", "48xl*"},
    {"g7e", "rtxpro6000", "12xl*", "24xl*", "48xl*"},
    {"p3 p3dn", "v100", "", "8xl*", "16xl* 24xl*"},
    {"p4d p4de", "a100", "", "", "24xl*"},
    {"p5", "h100", "", "", "48xl*"},
    {"p5e p5en", "h200", "", "", "48xl*"},
    {"b200", "b200", "", "", "48xl*"},
};

int gpus_of(const InstanceFamily& family, const std::string& size) {
  if (matches_any(family.of_eight, size)) return 8;
  if (matches_any(family.of_four, size)) return 4;
  return matches_any(family.of_two, size) ? 2 : 1;
}

std::vector<std::string> words_of(const std::string& label) {
  std::string text = to_lower(label);
  std::ranges::replace_if(text, [](unsigned char c) { return std::isalnum(c) == 0; }, ' ');
  auto words = split(text, ' ');
  std::erase(words, "");
  return words;
}

bool is_model(const std::string& word) {
  return matches_any(nvidia_models, word) || matches_any(amd_models, word);
}

// 0 unless the text is a number that could count one machine's GPUs.
int as_count(std::string_view text) {
  const auto number = text.starts_with('0') ? 0 : parse_integer(text).value_or(0);
  return number > 0 && number <= 72 ? static_cast<int>(number) : 0;
}

// What all of a job's labels say, word by word.
class LabelReader {
 public:
  void read(const std::string& label) {
    words_ = words_of(label);
    const bool denies_gpus = has("nogpu nongpu") || (has("no non without") && has("gpu gpus")) ||
                             (has("cpu cpuonly") && !has("*gpu*"));
    says_cpu_ = says_cpu_ || denies_gpus || has("*cpu*");
    if (wanted_.foreign.empty()) wanted_.foreign = other_system(label);
    for (const auto& [patterns, what] : foreign_words) {
      if (wanted_.foreign.empty() && has(patterns)) wanted_.foreign = what;
    }
    names_plain_ = names_plain_ || has("*large build* *builder general highmem*");
    says_intel_ = says_intel_ || has("intel");
    if (denies_gpus) return;
    label_names_gpu_ = false;
    for (std::size_t at = 0; at < words_.size(); ++at) {
      read_model(at);
      read_instance(at);
      read_count(at);
    }
    read_vendor();
    names_gpu_ = names_gpu_ || label_names_gpu_;
  }

  WantedMachine finish(GpuUse use) && {
    if (!wanted_.model.empty()) {
      wanted_.vendor = matches_any(amd_models, wanted_.model) ? "amd" : "nvidia";
    }
    if (names_gpu_ && says_intel_ && wanted_.vendor.empty()) wanted_.foreign = "a GPU of Intel";
    if (stated_ > 0) {
      wanted_.gpus = stated_;
    } else if (likely_ > 0) {
      wanted_.gpus = likely_;
      wanted_.guess = "the labels only hint at a number";
    } else if (names_gpu_ || (names_vendor_ && !says_cpu_)) {
      wanted_.gpus = 1;
      wanted_.guess = "the labels give no number";
    } else if (!says_cpu_) {
      // Workflows that are shared with GPU jobs look for one wherever they run.
      const bool needs_one = use == GpuUse::seen && !names_plain_;
      wanted_.gpus = needs_one ? 1 : 0;
      wanted_.guess =
          needs_one ? "no label names a GPU, but a job uses one" : "no label names a GPU";
    }
    return std::move(wanted_);
  }

 private:
  [[nodiscard]] bool has(std::string_view patterns) const {
    return std::ranges::any_of(
        words_, [&](const std::string& word) { return matches_any(patterns, word); });
  }

  // Empty beyond either end.
  [[nodiscard]] std::string word(std::size_t at) const {
    return at < words_.size() ? words_[at] : "";
  }

  void note_model(const std::string& model) {
    label_names_gpu_ = true;
    if (wanted_.model.empty()) wanted_.model = model;
  }

  // Also with its number, as in "4xh100" and "l20x8".
  void read_model(std::size_t at) {
    const std::string& text = words_[at];
    const auto first = text.find('x');
    const auto last = text.rfind('x');
    const int before = first == std::string::npos ? 0 : as_count(text.substr(0, first));
    const int after = last == std::string::npos ? 0 : as_count(text.substr(last + 1));
    if (before > 0 && is_model(text.substr(first + 1))) {
      stated_ = std::max(stated_, before);
      note_model(text.substr(first + 1));
    } else if (after > 0 && is_model(text.substr(0, last))) {
      stated_ = std::max(stated_, after);
      note_model(text.substr(0, last));
    } else if (is_model(text)) {
      note_model(text);
    } else if (contains(text, "gpu")) {
      label_names_gpu_ = true;
    }
  }

  void read_instance(std::size_t at) {
    const std::string size = word(at + 1);
    if (!matches_any("*xlarge *xl metal", size)) return;
    for (const InstanceFamily& family : instance_families) {
      if (!matches_any(family.names, words_[at])) continue;
      stated_ = std::max(stated_, gpus_of(family, size));
      note_model(std::string(family.model));
      return;
    }
    // PyTorch's oldest labels leave the family out.
    if (has("nvidia")) likely_ = std::max(likely_, gpus_of(instance_families[0], size));
  }

  void read_count(std::size_t at) {
    const std::string& text = words_[at];
    const std::string before = word(at - 1);
    const std::string after = word(at + 1);
    const bool precedes_gpu = matches_any("gpu gpus", after);
    const auto digits = std::min(text.find_first_not_of("0123456789"), text.size());
    const int number = as_count(text.substr(0, digits));
    const std::string unit = text.substr(digits);
    int stated = 0;
    if (matches_any("gpu gpus xgpu", unit) || (unit == "x" && (precedes_gpu || is_model(after))) ||
        (unit == "g" && matches_any("?*gpu", before))) {
      stated = number;
    } else if (text.starts_with('x') && label_names_gpu_ && as_count(text.substr(1)) <= 16) {
      stated = as_count(text.substr(1));
    } else if (unit.empty()) {
      read_bare_number(at, number);
    } else if (matches_any("gpu[1248] gpux[1248]", text)) {
      likely_ = std::max(likely_, as_count(text.substr(text.size() - 1)));
    } else {
      stated = read_number_word(precedes_gpu ? text + "gpu" : text);
    }
    stated_ = std::max(stated_, stated);
  }

  int read_number_word(const std::string& text) {
    if (matches_any("multigpu* multiplegpu*", text)) likely_ = std::max(likely_, 2);
    if (matches_any("quadgpu fourgpu", text)) return 4;
    if (matches_any("dualgpu twogpu", text)) return 2;
    return matches_any("singlegpu onegpu", text) ? 1 : 0;
  }

  // It may as well be a version, a number of cores or gigabytes, or the number of a host.
  void read_bare_number(std::size_t at, int number) {
    const std::string before = word(at - 1);
    const std::string after = word(at + 1);
    if (matches_any("[0-9] [0-9][0-9] x86 cuda rocm ubuntu rhel debian centos python", before) ||
        matches_any("core* *cpu* gb", after)) {
      return;
    }
    const bool is_usual = number == 1 || number == 2 || number == 4 || number == 8;
    const bool is_named =
        matches_any("gpu gpus", before) || matches_any("gpu gpus", after) || before == "count";
    if (is_named && (number <= 8 || number == 16)) {
      stated_ = std::max(stated_, number);
    } else if (is_usual && label_names_gpu_ && matches_any("latest earliest testing", before)) {
      stated_ = number;
    } else if (is_usual && (label_names_gpu_ || is_model(after))) {
      likely_ = std::max(likely_, number);
    }
  }

  // "amd" alone may mean the processor.
  void read_vendor() {
    const bool is_nvidia = has(nvidia_words);
    if (!is_nvidia && !has(amd_words) && !has("amd")) return;
    if (is_nvidia || wanted_.vendor.empty()) wanted_.vendor = is_nvidia ? "nvidia" : "amd";
    const bool is_clear = is_nvidia || has(amd_words) || words_.size() == 1;
    names_vendor_ = names_vendor_ || (is_clear && !has(builder_words));
  }

  std::vector<std::string> words_;
  bool label_names_gpu_ = false;

  WantedMachine wanted_;
  int stated_ = 0;
  int likely_ = 0;
  bool names_gpu_ = false;
  bool names_vendor_ = false;
  bool says_cpu_ = false;
  bool names_plain_ = false;
  bool says_intel_ = false;
};

}  // namespace

WantedMachine read_labels(const Labels& labels, GpuUse use) {
  LabelReader reader;
  for (const std::string& label : labels) {
    reader.read(label);
  }
  return std::move(reader).finish(use);
}

bool is_model_meant(const std::string& model, const std::string& wanted) {
  if (model == wanted || model == "rtx" + wanted) return true;
  if (wanted.starts_with("mi") && model.starts_with(wanted)) return true;
  return std::ranges::any_of(model_series, [&](const auto& series) {
    return matches_any(series.first, wanted) && matches_any(series.second, model);
  });
}

std::string_view other_system(const std::string& label) {
  for (const auto& word : words_of(label)) {
    if (matches_any("windows* win win[0-9]* wsl wsl2", word)) return "Windows";
    if (matches_any("macos* mac osx darwin apple", word)) return "macOS";
    if (matches_any("freebsd* openbsd* netbsd*", word)) return "BSD";
  }
  return "";
}

bool is_hosted_label(const std::string& label) {
  return matches_any("ubuntu-latest ubuntu-slim ubuntu-[0-9][0-9].04", to_lower(label));
}

std::string describe_runs_on(Labels labels, const std::string& group) {
  if (!group.empty()) labels.insert(labels.begin(), "group " + group);
  return join(labels, ", ");
}

}  // namespace gpu_runner
