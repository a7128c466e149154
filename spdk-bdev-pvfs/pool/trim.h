/* SPDX-License-Identifier: BSD-3-Clause */
/* The job that tells the drive which places have become free. */
#pragma once

/* The trimmer's work. */
void trim_work(void *pool);
