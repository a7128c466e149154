/* SPDX-License-Identifier: BSD-3-Clause */
#include <arpa/inet.h>
#include <err.h>
#include <net/if.h>
#include <net/route.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "flags.h"
#include "init.h"

#define INTERFACE "eth0"

static struct sockaddr as_socket(struct in_addr address)
{
	struct sockaddr_in internet = { .sin_family = AF_INET, .sin_addr = address };
	struct sockaddr general;

	memcpy(&general, &internet, sizeof(general));
	return general;
}

static void configure(int fd, unsigned long what, struct ifreq request)
{
	memcpy(request.ifr_name, INTERFACE, sizeof(INTERFACE));
	if (ioctl(fd, what, &request))
		err(EXIT_FAILURE, "cannot set up the virtio network interface");
}

static void add_default_route(int fd, const char *gateway)
{
	struct in_addr any = { 0 }, next;

	if (inet_pton(AF_INET, gateway, &next) != 1)
		errx(EXIT_USAGE, "pvfs_gateway: '%s' is not an IPv4 address", gateway);

	struct rtentry route = { .rt_dst = as_socket(any),
				 .rt_genmask = as_socket(any),
				 .rt_gateway = as_socket(next),
				 .rt_flags = RTF_UP | RTF_GATEWAY };

	if (ioctl(fd, SIOCADDRT, &route))
		err(EXIT_FAILURE, "pvfs_gateway: cannot use %s", gateway);
}

void network_start(const char *address, const char *gateway)
{
	const char *slash = address ? strchr(address, '/') : NULL, *rest = slash ? slash + 1 : "";
	long bits = read_number(&rest);
	char text[INET_ADDRSTRLEN + 1] = "";
	struct in_addr ours;

	if (slash)
		snprintf(text, sizeof(text), "%.*s", (int)(slash - address), address);
	if (bits < 1 || bits > 32 || *rest || inet_pton(AF_INET, text, &ours) != 1)
		errx(EXIT_USAGE,
		     "the kernel's command line needs an IPv4 address, as in pvfs_address=10.0.0.2/24");

	struct in_addr mask = { htonl(UINT32_MAX << (32 - bits)) };
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	configure(fd, SIOCSIFADDR, (struct ifreq){ .ifr_addr = as_socket(ours) });
	configure(fd, SIOCSIFNETMASK, (struct ifreq){ .ifr_netmask = as_socket(mask) });
	configure(fd, SIOCSIFFLAGS, (struct ifreq){ .ifr_flags = IFF_UP });
	if (gateway)
		add_default_route(fd, gateway);
	close(fd);
}
