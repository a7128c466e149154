/* SPDX-License-Identifier: BSD-3-Clause */
#include "medium.h"

#include "spdk/bdev_module.h"
#include "spdk/module/bdev/nvme.h"
#include "support/json_text.h"

/* A program need not link the NVMe module. If it has an NVMe bdev, it has these too. */
#pragma weak spdk_bdev_nvme_get_opts
#pragma weak spdk_nvme_ctrlr_get_opts
#pragma weak spdk_nvme_ctrlr_get_transport_id
#pragma weak spdk_nvme_ns_get_ctrlr

/* Likewise for RBD. */
extern const struct lease_ops rbd_lock_ops __attribute__((weak));

/* A bdev's description of itself: SPDK has no other public way to learn what it stands on. */
static void describe(void *bdev, struct spdk_json_write_ctx *w)
{
	spdk_json_write_object_begin(w);
	spdk_bdev_dump_info_json(bdev, w);
	spdk_json_write_object_end(w);
}

static bool is_true(const struct spdk_json_val *description, const char *name)
{
	const struct spdk_json_val *value = json_member(description, name);

	return value && value->type == SPDK_JSON_VAL_TRUE;
}

static bool module_is(const struct spdk_bdev *bdev, const char *name)
{
	return strcmp(spdk_bdev_get_module_name(bdev), name) == 0;
}

/* The one bdev under a layer that keeps no data or metadata in memory, or NULL. */
static struct spdk_bdev *layer_below(struct spdk_bdev *bdev,
				     const struct spdk_json_val *description)
{
	const struct spdk_json_val *value = NULL;
	char name[PATH_MAX];

	if (module_is(bdev, "passthru") || module_is(bdev, "delay"))
		value = json_member(description, "base_bdev_name");
	else if (module_is(bdev, "error") || module_is(bdev, "split") || module_is(bdev, "gpt"))
		value = json_member(description, "base_bdev");
	return json_copy_string(value, name, sizeof(name)) ? spdk_bdev_get_by_name(name) : NULL;
}

const char *medium_nvme_name(struct spdk_nvme_ctrlr *controller)
{
	const struct spdk_nvme_transport_id *id = spdk_nvme_ctrlr_get_transport_id(controller);

	return id->trtype == SPDK_NVME_TRANSPORT_PCIE ? id->traddr : id->subnqn;
}

static struct pci_drive describe_pci_drive(struct spdk_bdev *bdev, struct spdk_nvme_ns *namespace)
{
	return (struct pci_drive){
		.present = true,
		/* SPDK lowers this to what the controller has granted. */
		.queues =
			spdk_nvme_ctrlr_get_opts(spdk_nvme_ns_get_ctrlr(namespace))->num_io_queues,
		.numa_node = spdk_bdev_get_numa_id(bdev),
	};
}

static int classify_nvme(struct spdk_bdev *bdev, const struct spdk_json_val *description,
			 struct medium *medium, struct pvfs_error *error)
{
	struct spdk_nvme_ns *namespace = bdev->fn_table->get_module_ctx(bdev->ctxt);
	struct spdk_bdev_nvme_opts options;

	if (!namespace)
		return pvfs_fail(error, -ENODEV, "bdev '%s' has lost its namespace", bdev->name);

	/* SPDK lets nobody change the option while a controller is attached. */
	spdk_bdev_nvme_get_opts(&options, sizeof(options));
	if (spdk_bdev_has_write_cache(bdev) && !options.enable_flush)
		return pvfs_fail(
			error, -ENOTSUP,
			"NVMe bdev '%s' would drop flushes: call bdev_nvme_set_options with "
			"--enable-flush before attaching its controller",
			spdk_bdev_get_name(bdev));

	/* NVMe bdevs are named CONTROLLERnNAMESPACE. */
	char *last_n = strrchr(medium->name, 'n');

	if (last_n)
		*last_n = '\0';
	medium->kind = MEDIUM_DRIVE;
	medium->is_nvme = true;
	medium->has_volatile_cache = spdk_bdev_has_write_cache(bdev);
	snprintf(medium->nvme_name, sizeof(medium->nvme_name), "%s",
		 medium_nvme_name(spdk_nvme_ns_get_ctrlr(namespace)));
	if (json_member(description, "pci_address"))
		medium->pci = describe_pci_drive(bdev, namespace);
	else
		medium->remote = &reservation_ops;
	return 0;
}

static int classify(struct spdk_bdev *bdev, const struct spdk_json_val *description,
		    struct medium *medium, struct pvfs_error *error)
{
	if (snprintf(medium->name, sizeof(medium->name), "%s", spdk_bdev_get_name(bdev)) >
	    PVFS_DEVICE_NAME_MAX)
		return pvfs_fail(error, -ENAMETOOLONG, "a base's name has at most %d bytes",
				 PVFS_DEVICE_NAME_MAX);
	if (module_is(bdev, "malloc") || module_is(bdev, "null")) {
		medium->kind = MEDIUM_MEMORY;
		medium->is_null = module_is(bdev, "null");
		return 0;
	}
	if (module_is(bdev, "nvme"))
		return classify_nvme(bdev, description, medium, error);
	if (module_is(bdev, "pvfs_rbd")) {
		medium->kind = MEDIUM_DRIVE;
		medium->remote = &rbd_lock_ops;
		return 0;
	}
	if ((module_is(bdev, "aio") || module_is(bdev, "uring")) &&
	    json_copy_string(json_member(description, "filename"), medium->path,
			     sizeof(medium->path))) {
		medium->kind = MEDIUM_FILE;
		medium->is_uring = module_is(bdev, "uring");
		medium->read_only = is_true(description, "readonly");
		return 0;
	}
	/* How a module that we do not know can vouch for itself. */
	if (is_true(description, "flush_reaches_medium")) {
		medium->kind = MEDIUM_DRIVE;
		return 0;
	}
	return pvfs_fail(error, -ENOTSUP,
			 "a flush is not known to reach the medium through %s bdev '%s': use an "
			 "nvme, uring or aio bdev",
			 spdk_bdev_get_module_name(bdev), spdk_bdev_get_name(bdev));
}

int medium_find(struct spdk_bdev *bdev, struct medium *medium, struct pvfs_error *error)
{
	int rc = 0;

	*medium = (struct medium){ 0 };
	while (bdev && !rc) {
		if (medium->depth == MEDIUM_MAX_DEPTH)
			return pvfs_fail(error, -ELOOP, "more than %d bdevs are stacked",
					 MEDIUM_MAX_DEPTH);

		struct spdk_bdev *layer = medium->layers[medium->depth++] = bdev;
		char *text = json_text_write(describe, layer, 0);
		struct spdk_json_val *description = json_text_parse(text);

		bdev = description ? layer_below(layer, description) : NULL;
		if (!description)
			rc = pvfs_fail(error, -EINVAL, "bdev '%s' does not describe itself",
				       spdk_bdev_get_name(layer));
		else if (!bdev)
			rc = classify(layer, description, medium, error);
		free(description);
		free(text);
	}
	if (!rc && medium->remote && medium->depth > 1)
		return pvfs_fail(error, -ENOTSUP,
				 "a remote disk is locked as a whole: use bdev '%s' itself",
				 spdk_bdev_get_name(medium->layers[medium->depth - 1]));
	return rc;
}
