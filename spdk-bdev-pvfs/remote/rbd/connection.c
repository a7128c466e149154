/* SPDX-License-Identifier: BSD-3-Clause */
#include "rbd.h"
#include "spdk/string.h"
#include "spdk/util.h"

#define LOOK_PATIENCE_S "10"

static const char *const settings[][2] = {
	/* A write that we have acknowledged must outlive pvfsd. */
	{ "rbd_cache", "false" },
	{ "rbd_blocklist_on_break_lock", "true" },
	{ "rbd_non_blocking_aio", "true" },
	{ "client_mount_timeout", LOOK_PATIENCE_S },
	{ "admin_socket", "" },
	{ "log_file", "" },
};

static int configure(rados_t cluster, const struct image_address *address, enum connection_use use)
{
	const char *patience = use == FOR_A_LOOK ? LOOK_PATIENCE_S : "0";
	int rc = rados_conf_set(cluster, "rados_osd_op_timeout", patience) ?:
			 rados_conf_set(cluster, "rados_mon_op_timeout", patience);

	if (!rc && address->key_file)
		rc = rados_conf_set(cluster, "keyring", "/dev/null") ?:
			     rados_conf_set(cluster, "keyfile", address->key_file);
	for (size_t i = 0; i < SPDK_COUNTOF(settings) && !rc; i++)
		rc = rados_conf_set(cluster, settings[i][0], settings[i][1]);
	return rc;
}

static int reach_pool(struct connection *connection, const struct image_address *address,
		      enum connection_use use, struct pvfs_error *error)
{
	int rc = rados_create(&connection->cluster, address->user) ?:
			 rados_conf_read_file(connection->cluster, address->config_file);

	if (rc)
		return pvfs_fail(error, rc, "cannot read %s: %s",
				 address->config_file ?: "/etc/ceph/ceph.conf", spdk_strerror(-rc));
	rc = configure(connection->cluster, address, use) ?: rados_connect(connection->cluster);
	if (rc)
		return pvfs_fail(error, rc, "cannot connect to Ceph as client.%s: %s",
				 address->user ?: "admin", spdk_strerror(-rc));
	rc = rados_ioctx_create(connection->cluster, address->pool, &connection->pool);
	if (rc)
		return pvfs_fail(error, rc, "cannot open the Ceph pool '%s': %s", address->pool,
				 spdk_strerror(-rc));
	rados_ioctx_set_namespace(connection->pool, address->name_space);
	return 0;
}

static int identify(struct connection *connection)
{
	char cluster[SPDK_UUID_STRING_LEN], image[128], text[256];
	struct spdk_uuid cluster_uuid;
	int rc = rados_cluster_fsid(connection->cluster, cluster, sizeof(cluster));

	rc = rc < 0 ? rc : rbd_get_id(connection->image, image, sizeof(image));
	if (rc)
		return rc;
	snprintf(text, sizeof(text), "%ld/%s", rados_ioctx_get_id(connection->pool), image);
	return spdk_uuid_parse(&cluster_uuid, cluster) ?:
		       spdk_uuid_generate_sha1(&connection->uuid, &cluster_uuid, text,
					       strlen(text));
}

/* A pool or an image can override a client's settings. */
static int check_settings(rbd_image_t image, struct pvfs_error *error)
{
	rbd_config_option_t options[256];
	int count = SPDK_COUNTOF(options), rc = rbd_config_image_list(image, options, &count);

	if (rc < 0)
		return pvfs_fail(error, rc, "cannot read the image's settings: %s",
				 spdk_strerror(-rc));
	rc = 0;
	for (int i = 0; i < count; i++) {
		for (size_t k = 0; k < SPDK_COUNTOF(settings); k++) {
			if (strcmp(options[i].name, settings[k][0]) == 0 &&
			    strcmp(options[i].value, settings[k][1]) != 0)
				rc = pvfs_fail(
					error, -ENOTSUP,
					"the image or its pool sets %s, which must be %s: see "
					"`rbd config image list`",
					settings[k][0], settings[k][1]);
		}
	}
	rbd_config_image_list_cleanup(options, count);
	return rc;
}

static int open_image(struct connection *connection, const struct image_address *address,
		      enum connection_use use, struct pvfs_error *error)
{
	uint64_t features;
	rbd_image_t image;
	int rc = (use == FOR_WRITING ? rbd_open : rbd_open_read_only)(connection->pool,
								      address->image, &image, NULL);

	if (!rc) {
		connection->image = image;
		rc = rbd_get_size(image, &connection->size)	?:
			     rbd_get_features(image, &features) ?:
								  identify(connection);
	}
	if (rc)
		return pvfs_fail(error, rc, "cannot open the image '%s/%s': %s", address->pool,
				 address->image, spdk_strerror(-rc));
	if (!(features & RBD_FEATURE_EXCLUSIVE_LOCK))
		return pvfs_fail(error, -ENOTSUP,
				 "the image has no lock to keep other hosts out: run "
				 "`rbd feature enable %s/%s exclusive-lock`",
				 address->pool, address->image);
	return check_settings(image, error);
}

int connection_open(struct connection *connection, const struct image_address *address,
		    enum connection_use use, struct pvfs_error *error)
{
	int rc = reach_pool(connection, address, use, error) ?:
			 open_image(connection, address, use, error);

	if (rc)
		connection_close(connection);
	return rc;
}

void connection_close(struct connection *connection)
{
	if (connection->image)
		rbd_close(connection->image);
	if (connection->pool)
		rados_ioctx_destroy(connection->pool);
	if (connection->cluster)
		rados_shutdown(connection->cluster);
	connection->image = connection->pool = connection->cluster = NULL;
}
