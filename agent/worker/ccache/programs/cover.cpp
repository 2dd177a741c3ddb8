// The program that lies over a compiler's file. Each job gets a copy for each compiler, so it is
// tiny and only calls the launcher. A script would lose the name by which it was called.
#include <sys/auxv.h>
#include <unistd.h>

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "agent/common/ccache.hpp"

int main(int count, char** arguments) {
  std::array<char, PATH_MAX> self{};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it is the path that exec was given.
  const auto* called = reinterpret_cast<const char*>(::getauxval(AT_EXECFN));
  if (::readlink("/proc/self/exe", self.data(), self.size() - 1) < 0) {
    std::strncpy(self.data(), called, self.size() - 1);
  }
  if (auto** words = static_cast<const char**>(std::calloc(count + 3, sizeof(char*)))) {
    words[0] = gpu_runner::ccache::cover_launcher;
    words[1] = self.data();
    std::copy_n(arguments, count, words + 2);
    ::execv(words[0], const_cast<char**>(words));
    std::free(static_cast<void*>(words));
  }
  std::fprintf(stderr,
               "%s: cannot run %s: %m. This file stands for a compiler of a gpu-runner node, and "
               "works only where the job's /home/.gpu-runner is visible; to use it elsewhere, the "
               "operator can set CCACHE_DISABLE in the pool's env\n",
               called, gpu_runner::ccache::cover_launcher);
  return 127;
}
