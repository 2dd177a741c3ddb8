#include "daemon/node/node.hpp"
