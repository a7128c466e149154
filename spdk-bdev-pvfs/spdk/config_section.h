/* SPDX-License-Identifier: BSD-3-Clause */
/* Our section of `rpc.py save_config`. SPDK gives one only to a subsystem, which is private. */
#pragma once

#include "spdk/json.h"

/*
 * Call it once, from a constructor. `write` writes an array of calls, on the application thread.
 * They come after those of the bdev subsystem.
 */
void config_section_register(void (*write)(struct spdk_json_write_ctx *w));
