/* SPDX-License-Identifier: BSD-3-Clause */
/* A storage domain's pvfsd, which exports its volumes over NVMe/TCP. */
#pragma once

/* What it takes as it starts. It takes more for each further core, and for connections. */
#define DOMAIN_HUGEPAGE_MIB 96

/* Takes a program's arguments, and returns its exit status. */
int domain_run(int argc, char **argv);
