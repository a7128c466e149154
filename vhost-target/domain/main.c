/* SPDX-License-Identifier: BSD-3-Clause */
/* A storage domain's pvfsd as an ordinary process. In the image, init/main.c takes this place. */
#include "domain.h"

int main(int argc, char **argv)
{
	return domain_run(argc, argv);
}
