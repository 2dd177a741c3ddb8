#include "daemon/gpu/fault.hpp"

#include <gtest/gtest.h>

namespace gpu_runner::health {
namespace {

TEST(Xid, ThoseForWhichNvidiaAdvisesAResetTakeTheCardOut) {
  for (const unsigned xid : {46,  48,  62,  64,  74,  95,  110, 119, 120, 136, 140,
                             143, 155, 156, 158, 167, 169, 171, 172, 173, 175}) {
    EXPECT_GE(fault_of_xid(xid).severity, Severity::sick) << xid;
    EXPECT_EQ(fault_of_xid(xid).remedy, Remedy::reset) << xid;
  }
}

TEST(Xid, ThoseThatNeedARebootAreLeftToAPerson) {
  for (const unsigned xid : {79, 160}) {
    EXPECT_GE(fault_of_xid(xid).severity, Severity::sick) << xid;
    EXPECT_EQ(fault_of_xid(xid).remedy, Remedy::person) << xid;
  }
}

TEST(Xid, SomeAreNotTheJobsFaultAndStillLeaveTheCardInService) {
  for (const unsigned xid : {94, 144, 145, 146, 147, 148, 149, 150}) {
    EXPECT_EQ(fault_of_xid(xid).severity, Severity::passing) << xid;
  }
}

TEST(Xid, WhatAJobCanCauseTakesNoCardOut) {
  for (const unsigned xid : {13, 31, 43, 45, 109, 137, 154, 999}) {
    EXPECT_EQ(fault_of_xid(xid).severity, Severity::program) << xid;
  }
}

}  // namespace
}  // namespace gpu_runner::health
