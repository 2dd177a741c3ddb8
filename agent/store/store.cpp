#include "agent/store/store.hpp"
