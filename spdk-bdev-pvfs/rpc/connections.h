/* SPDX-License-Identifier: BSD-3-Clause */
/* Imports and readings last only as long as their caller's connection. */
#pragma once

#include "pvfs/rpc.h"

/* Gives the call's connection, whose end then abandons them; or NULL if it has ended already. */
const void *connection_watch(const struct rpc_call *call);
