#include "agent/services/mirrors/fill.hpp"

#include <sys/stat.h>

namespace gpu_runner {

Result<Value> fill_entry(const FillTask& task) {
  ::umask(022);
  switch (task.request.kind) {
    case StoreRequest::Kind::mirror:
      return fill_mirror(task);
    case StoreRequest::Kind::action:
      return fill_action(task);
    case StoreRequest::Kind::archive:
      return fill_archive(task);
    case StoreRequest::Kind::node:
      return fill_node(task);
    case StoreRequest::Kind::tree:
      break;
  }
  return fail("the store has no entries of this kind");
}

}  // namespace gpu_runner
