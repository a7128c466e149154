/* SPDX-License-Identifier: BSD-3-Clause */
#include "guards.h"

#include "catalog/inventory.h"
#include "catalog/records.h"

int with_catalog_lock(struct rpc_call *call, struct pvfs_error *error)
{
	int rc;

	pvfs_wait_until_restored();
	fiber_lock(&catalog.lock);
	if (catalog.stopping)
		rc = pvfs_fail(error, -ESHUTDOWN, "the daemon is stopping");
	else
		rc = call->method->handler(call, error);
	inventory_take();
	fiber_unlock(&catalog.lock);
	return rc;
}

int without_catalog_lock(struct rpc_call *call, struct pvfs_error *error)
{
	pvfs_wait_until_restored();
	return call->method->handler(call, error);
}
