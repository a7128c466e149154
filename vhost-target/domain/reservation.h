/* SPDX-License-Identifier: BSD-3-Clause */
/* A volume's NVMe reservation and registrants, as its file has them. */
#pragma once

#include "pvfs/error.h"
#include "spdk/nvmf.h"

/* For fibers. */
int reservation_load(const char *serial, struct spdk_nvmf_reservation_info *info,
		     struct pvfs_error *error);
int reservation_forget(const char *serial, struct pvfs_error *error);

/* Blocks the reactor until the file is durable: SPDK answers the host as soon as this returns. */
int reservation_save(const char *serial, const struct spdk_nvmf_reservation_info *info,
		     struct pvfs_error *error);

/* The file's members. */
void reservation_write(const struct spdk_nvmf_reservation_info *info,
		       struct spdk_json_write_ctx *w);
