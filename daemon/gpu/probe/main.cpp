// The probe as a program of its own, for jobs.
#include <cstdlib>

#include "daemon/gpu/probe/probe.hpp"

int main(int count, char** values) {
  if (count != 3) return EXIT_FAILURE;
  gpu_runner::probe::run(values[1], values[2]);
}
