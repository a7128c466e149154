/* SPDX-License-Identifier: BSD-3-Clause */
/* The guards of the catalog's methods. Each lets the state file's records come online first. */
#pragma once

#include "pvfs/rpc.h"

/* For a change. It is refused once the daemon is stopping, and is followed by a new inventory. */
rpc_handler with_catalog_lock;

/* For a listing, or for long work. Records may come and go whenever the handler waits. */
rpc_handler without_catalog_lock;
