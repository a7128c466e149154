/* SPDX-License-Identifier: BSD-3-Clause */
#include "load.h"

struct reader {
	struct metadata *metadata;
	struct map_loader *loader; /* NULL for the log */
	/* The start of a record that the next page continues. */
	uint8_t bytes[UINT16_MAX + PAGE_PAYLOAD];
	size_t size;
	ARRAY_OF(uint64_t) layered_leaves; /* of the disk whose record comes next */
};

void metadata_init_space(struct metadata *metadata, uint64_t places)
{
	struct space *space = &metadata->contents.forest.space;

	space_grow(space, places);
	for (int i = 0; i < HEADER_COPIES; i++)
		space_hold(space, (struct place_run){ header_places[i], 1 });
}

static int take_node(struct reader *reader, const uint8_t *bytes, size_t size)
{
	struct loaded_leaf leaf;
	int rc = map_load_node(reader->loader, bytes + sizeof(struct record),
			       size - sizeof(struct record), &leaf);

	if (rc == 1 && leaf.is_layered)
		ARRAY_APPEND(reader->layered_leaves, leaf.index);
	return rc < 0 ? rc : 0;
}

static int take_record(struct reader *reader, const uint8_t *bytes, struct record head)
{
	struct contents *contents = &reader->metadata->contents;
	union any_record record;

	if (reader->loader && head.type == RECORD_NODE)
		return take_node(reader, bytes, head.size);
	if (head.size > sizeof(record) || (reader->loader && head.type != RECORD_DISK))
		return -EUCLEAN;

	int rc = contents_apply(contents, memcpy(&record, bytes, head.size), reader->loader);

	if (rc)
		return rc;
	if (!reader->loader) {
		reader->metadata->logged += head.size;
		contents_settle(contents);
	}
	/* Compaction may not have finished with them. */
	while (reader->layered_leaves.count)
		family_mark(contents_find(contents, record.disk.disk)->family,
			    reader->layered_leaves.items[--reader->layered_leaves.count]);
	return 0;
}

static int take_page(void *context, const uint8_t *payload, size_t size)
{
	struct reader *reader = context;
	struct record head;
	size_t at = 0;

	memcpy(reader->bytes + reader->size, payload, size);
	for (reader->size += size; reader->size - at >= sizeof(head); at += head.size) {
		memcpy(&head, reader->bytes + at, sizeof(head));
		if (head.size < sizeof(head))
			return -EUCLEAN;
		if (head.size > reader->size - at)
			break;

		int rc = take_record(reader, reader->bytes + at, head);

		if (rc)
			return rc;
		fiber_pace();
	}
	reader->size -= at;
	memmove(reader->bytes, reader->bytes + at, reader->size);
	return 0;
}

static int read_stream(struct metadata *metadata, struct map_loader *loader,
		       struct stream_reading reading)
{
	const struct header_body *body = &metadata->header.body;
	struct reader *reader = memory_allocate(sizeof(*reader));

	reader->metadata = metadata;
	reader->loader = loader;
	reading.take = take_page;
	reading.context = reader;
	reading.bad_copies = &metadata->bad_copies;

	int rc = stream_read(loader ? &metadata->checkpoint : &metadata->log,
			     &metadata->contents.forest.space,
			     loader ? &body->checkpoint : &body->log, &reading);

	if (!rc && reader->size)
		rc = -EUCLEAN;
	free(reader->layered_leaves.items);
	free(reader);
	return rc;
}

int metadata_load(struct metadata *metadata, struct layer_channel *channel, bool stops_at_known_end)
{
	const struct header_body *body = &metadata->header.body;
	struct map_loader loader = { .forest = &metadata->contents.forest };

	if (body->places > MAX_CLUSTERS || body->metadata_places > body->places ||
	    body->places <= header_places[HEADER_COPIES - 1])
		return -EUCLEAN;
	metadata_init_space(metadata, body->places);

	int rc = read_stream(
		metadata, &loader,
		(struct stream_reading){ .channel = channel, .end = body->checkpoint_end });

	while (map_loader_end_step(&loader))
		fiber_pace();
	if (rc)
		return rc;
	metadata->contents.steps = 0;
	metadata->logged = body->journal_position;
	return read_stream(metadata, NULL,
			   (struct stream_reading){ .channel = channel,
						    .end = body->log_end,
						    .may_go_on = !stops_at_known_end });
}

int metadata_apply_journal(struct metadata *metadata, const struct journal *journal)
{
	union any_record record;

	for (uint64_t at = metadata->logged; at < journal->file->head; at += record.record.size) {
		if (!journal_read(journal, at, &record) ||
		    contents_apply(&metadata->contents, &record, NULL))
			return -EUCLEAN;
		fiber_pace();
	}
	return 0;
}

void metadata_destroy(struct metadata *metadata)
{
	stream_free(&metadata->checkpoint, &metadata->contents.forest.space);
	stream_free(&metadata->log, &metadata->contents.forest.space);
	contents_destroy(&metadata->contents);
}
