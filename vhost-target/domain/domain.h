/* SPDX-License-Identifier: BSD-3-Clause */
/* A storage domain's pvfsd, which exports its volumes over NVMe/TCP. */
#pragma once

/* Takes a program's arguments, and returns its exit status. */
int domain_run(int argc, char **argv);
