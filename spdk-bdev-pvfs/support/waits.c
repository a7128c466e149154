/* SPDX-License-Identifier: BSD-3-Clause */
#include "pvfs/waits.h"

_Thread_local struct pvfs_waits pvfs_waits;
