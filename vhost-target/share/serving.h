/* SPDX-License-Identifier: BSD-3-Clause */
/* The confined process: a virtio-fs device for one front end. */
#pragma once

/* Serves until that leaves, a signal comes, or `lifeline` is closed at its other end. */
_Noreturn void serve(int listener, int lifeline);
