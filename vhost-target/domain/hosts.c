/* SPDX-License-Identifier: BSD-3-Clause */
#include "hosts.h"

#include "fiber.h"
#include "files.h"
#include "json_text.h"

static void write_hosts(void *content, struct spdk_json_write_ctx *w)
{
	const struct hosts *hosts = content;

	spdk_json_write_named_array_begin(w, "hosts");
	for (size_t i = 0; i < hosts->count; i++) {
		spdk_json_write_object_begin(w);
		spdk_json_write_named_string(w, "nqn", hosts->list[i].nqn);
		spdk_json_write_named_string(w, "key", hosts->list[i].key);
		spdk_json_write_object_end(w);
	}
	spdk_json_write_array_end(w);
}

static int read_host(const struct spdk_json_val *object, void *out)
{
	struct host *host = out;
	bool whole = json_copy_string(json_member(object, "nqn"), host->nqn, sizeof(host->nqn)) &&
		     json_copy_string(json_member(object, "key"), host->key, sizeof(host->key));

	return whole && !key_fault(host->key) ? 0 : -EINVAL;
}

static bool read_hosts(const struct spdk_json_val *object, void *content)
{
	const struct spdk_json_val *array = json_member(object, "hosts");
	struct hosts *hosts = content;

	return array && spdk_json_decode_array(array, read_host, hosts->list, MAX_HOSTS,
					       &hosts->count, sizeof(struct host)) == 0;
}

static const struct file_kind kind = { "hosts", write_hosts, read_hosts };

static int offload(int (*step)(void *), const char *serial, struct hosts *hosts,
		   struct pvfs_error *error)
{
	pvfs_fail(error, -EAGAIN, "cannot start a thread");
	return fiber_offload(step, &(struct export_file){ &kind, serial, hosts, error });
}

int hosts_load(const char *serial, struct hosts *hosts, struct pvfs_error *error)
{
	hosts->count = 0;
	return offload(files_load, serial, hosts, error);
}

int hosts_save(const char *serial, struct hosts *hosts, struct pvfs_error *error)
{
	return offload(files_save, serial, hosts, error);
}

int hosts_forget(const char *serial, struct pvfs_error *error)
{
	return offload(files_remove, serial, NULL, error);
}

struct host *hosts_find(struct hosts *hosts, const char *nqn)
{
	for (size_t i = 0; i < hosts->count; i++) {
		if (strcmp(hosts->list[i].nqn, nqn) == 0)
			return &hosts->list[i];
	}
	return NULL;
}
