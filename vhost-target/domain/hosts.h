/* SPDX-License-Identifier: BSD-3-Clause */
/* The hosts that may connect to a volume, as its file has them. The calls with a serial are for
 * fibers. */
#pragma once

#include "keys.h"
#include "pvfs/error.h"
#include "spdk/nvmf_spec.h"

#define MAX_HOSTS 64

struct host {
	char nqn[SPDK_NVMF_NQN_MAX_LEN + 1];
	char key[KEY_MAX_LENGTH + 1];
};

struct hosts {
	size_t count;
	struct host list[MAX_HOSTS];
};

int hosts_load(const char *serial, struct hosts *hosts, struct pvfs_error *error);
int hosts_save(const char *serial, struct hosts *hosts, struct pvfs_error *error);
int hosts_forget(const char *serial, struct pvfs_error *error);

struct host *hosts_find(struct hosts *hosts, const char *nqn);
