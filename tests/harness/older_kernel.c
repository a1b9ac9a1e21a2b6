// Preloaded into a program, rewrites its netlink requests so that the kernel refuses them with
// EOPNOTSUPP, as a kernel without the feature does. The macro selects the feature:
//
//   WITHOUT_ROUTING_RULES   A kernel without CONFIG_FIB_RULES
//   WITHOUT_PERSIST_FLAG    Linux 5.12 to 6.8, whose owned nftables tables cannot outlive the owner

#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/rtnetlink.h>
#include <string.h>
#include <sys/socket.h>

static int get_netlink_protocol(int descriptor) {
    int domain = 0, protocol = -1;
    socklen_t size = sizeof(int);
    getsockopt(descriptor, SOL_SOCKET, SO_DOMAIN, &domain, &size);
    getsockopt(descriptor, SOL_SOCKET, SO_PROTOCOL, &protocol, &size);
    return domain == AF_NETLINK ? protocol : -1;
}

static void rewrite_request(int descriptor, void *buffer, size_t length) {
#ifdef WITHOUT_ROUTING_RULES
    struct nlmsghdr *header = buffer;
    if (get_netlink_protocol(descriptor) == NETLINK_ROUTE && length >= sizeof *header &&
        header->nlmsg_type >= RTM_NEWRULE && header->nlmsg_type <= RTM_GETRULE) {
        // The kernel has no handler for this message type.
        header->nlmsg_type = RTM_GETRULE + 1;
    }
#elifdef WITHOUT_PERSIST_FLAG
    // The table's name, and NFTA_TABLE_FLAGS with the owner and persist bits, on a little-endian host.
    static const char attributes[] = "sprat\0\0\0\x08\0\x02\0\0\0\0\x06";
    constexpr size_t attributes_length = sizeof attributes - 1;
    char *found = memmem(buffer, length, attributes, attributes_length);
    if (found && get_netlink_protocol(descriptor) == NETLINK_NETFILTER) {
        // The kernel does not know this flag.
        found[attributes_length - 2] = 0x40;
    }
#endif
}

ssize_t sendto(int descriptor, const void *buffer, size_t length, int flags, __CONST_SOCKADDR_ARG address,
               socklen_t address_length) {
    typeof(sendto) *next = dlsym(RTLD_NEXT, "sendto");
    rewrite_request(descriptor, (void *)buffer, length);
    return next(descriptor, buffer, length, flags, address, address_length);
}

ssize_t send(int descriptor, const void *buffer, size_t length, int flags) {
    return sendto(descriptor, buffer, length, flags, nullptr, 0);
}
