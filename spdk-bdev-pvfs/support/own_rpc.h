/* SPDX-License-Identifier: BSD-3-Clause */
/* Calls to this program's own RPC socket: for much of SPDK, the only interface that is public. */
#pragma once

/* NULL in a program that keeps no state, where all calls fail. */
extern const char *own_rpc_socket;

/*
 * For a fiber. Sends {"method": ..., "params": ...} and frees it. Returns the answer, which the
 * caller frees, or NULL.
 */
char *own_rpc(char *call);
/* The same for a method whose only parameter is `name`. */
char *own_rpc_on(const char *method, const char *name);
