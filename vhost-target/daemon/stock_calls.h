/* SPDX-License-Identifier: BSD-3-Clause */
/* Refusing those of SPDK's own RPCs that would succeed here, and not do what they say. */
#pragma once

/* From now on `rpc.py save_config` fails with this message, which must last. */
void stock_calls_refuse_save_config(const char *why);
