/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The module as SPDK's bdev layer knows it: the owner of volumes' bdevs and of claims on bases. It
 * is defined below all that name it. catalog/module.c adds its hooks and registers it.
 */
#pragma once

#include "spdk/bdev_module.h"

extern struct spdk_bdev_module pvfs_module;
