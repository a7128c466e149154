/* SPDX-License-Identifier: BSD-3-Clause */
#include "reservation.h"

#include "fiber.h"
#include "files.h"
#include "json_text.h"

void reservation_write(const struct spdk_nvmf_reservation_info *info, struct spdk_json_write_ctx *w)
{
	spdk_json_write_named_bool(w, "persists", info->ptpl_activated);
	spdk_json_write_named_uint8(w, "type", info->rtype);
	spdk_json_write_named_string(w, "holder", info->holder_uuid);
	spdk_json_write_named_array_begin(w, "registrants");
	for (unsigned int i = 0; i < info->num_regs; i++) {
		spdk_json_write_object_begin(w);
		spdk_json_write_named_string(w, "host_id", info->registrants[i].host_uuid);
		spdk_json_write_named_uint64(w, "key", info->registrants[i].rkey);
		spdk_json_write_object_end(w);
	}
	spdk_json_write_array_end(w);
}

static void write_members(void *info, struct spdk_json_write_ctx *w)
{
	reservation_write(info, w);
}

static int read_registrant(const struct spdk_json_val *object, void *out)
{
	const struct spdk_json_val *key = json_member(object, "key");
	struct spdk_nvmf_registrant_info *registrant = out;

	if (!key || !json_copy_string(json_member(object, "host_id"), registrant->host_uuid,
				      sizeof(registrant->host_uuid)))
		return -EINVAL;
	return spdk_json_decode_uint64(key, &registrant->rkey);
}

static bool read_members(const struct spdk_json_val *object, void *content)
{
	const struct spdk_json_val *persists = json_member(object, "persists"),
				   *type = json_member(object, "type"),
				   *registrants = json_member(object, "registrants");
	struct spdk_nvmf_reservation_info *info = content;
	size_t count;

	if (!persists || !type || !registrants || spdk_json_decode_uint8(type, &info->rtype) ||
	    !json_copy_string(json_member(object, "holder"), info->holder_uuid,
			      sizeof(info->holder_uuid)) ||
	    spdk_json_decode_array(registrants, read_registrant, info->registrants,
				   SPDK_NVMF_MAX_NUM_REGISTRANTS, &count,
				   sizeof(*info->registrants)))
		return false;
	info->ptpl_activated = persists->type == SPDK_JSON_VAL_TRUE;
	info->num_regs = (uint8_t)count;

	/* The reservation's key is its holder's. Where all registrants hold it, any one's does. */
	for (size_t i = 0; i < count && info->rtype; i++) {
		if (!*info->holder_uuid ||
		    strcmp(info->holder_uuid, info->registrants[i].host_uuid) == 0)
			info->crkey = info->registrants[i].rkey;
	}
	return !info->rtype || info->crkey;
}

static const struct file_kind kind = { "reservation", write_members, read_members };

int reservation_load(const char *serial, struct spdk_nvmf_reservation_info *info,
		     struct pvfs_error *error)
{
	struct spdk_nvmf_reservation_info found = { 0 };

	pvfs_fail(error, -EAGAIN, "cannot start a thread");

	int rc = fiber_offload(files_load, &(struct export_file){ &kind, serial, &found, error });

	*info = found.ptpl_activated ? found : (struct spdk_nvmf_reservation_info){ 0 };
	return rc;
}

int reservation_forget(const char *serial, struct pvfs_error *error)
{
	pvfs_fail(error, -EAGAIN, "cannot start a thread");
	return fiber_offload(files_remove, &(struct export_file){ &kind, serial, NULL, error });
}

int reservation_save(const char *serial, const struct spdk_nvmf_reservation_info *info,
		     struct pvfs_error *error)
{
	return files_save(&(struct export_file){ &kind, serial, (void *)info, error });
}
