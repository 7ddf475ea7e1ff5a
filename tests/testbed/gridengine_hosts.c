/* Preloaded into Grid Engine's programs, which have no setting for their address. It keeps them on
 * loopback, and adds the host node2 at 127.0.0.2. A process with ON_NODE2 set runs on that host. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define SECOND (INADDR_LOOPBACK + 1)

static struct sockaddr_in here(in_port_t port) {
  in_addr_t host = htonl(getenv("ON_NODE2") ? SECOND : INADDR_LOOPBACK);
  return (struct sockaddr_in){.sin_family = AF_INET, .sin_port = port, .sin_addr = {host}};
}

int gethostname(char *name, size_t size) {
  strncpy(name, getenv("ON_NODE2") ? "node2" : "localhost", size);
  return 0;
}

int bind(int socket, __CONST_SOCKADDR_ARG to, socklen_t size) {
  if (to.__sockaddr__->sa_family != AF_INET) return NEXT(bind)(socket, to, size);
  struct sockaddr_in own = here(to.__sockaddr_in__->sin_port);
  return NEXT(bind)(socket, &own, sizeof own);
}

/* A daemon checks its peer's name against the address that the peer comes from. */
int connect(int socket, __CONST_SOCKADDR_ARG to, socklen_t size) {
  struct sockaddr_in own = here(0);
  if (to.__sockaddr__->sa_family == AF_INET) NEXT(bind)(socket, &own, sizeof own);
  return NEXT(connect)(socket, to, size);
}

/* Both hosts are answered here, so the machine's own table of hosts does not matter. */
static int answer(int is_second, struct hostent *entry, struct hostent **result) {
  static const char addresses[][4] = {{127, 0, 0, 1}, {127, 0, 0, 2}};
  static const char *lists[][2] = {{addresses[0]}, {addresses[1]}};
  static char *no_aliases[1];
  char *name = is_second ? "node2" : "localhost";
  *entry = (struct hostent){name, no_aliases, AF_INET, 4, (char **)lists[is_second]};
  *result = entry;
  return 0;
}

int gethostbyname_r(const char *name, struct hostent *entry, char *buffer, size_t size,
                    struct hostent **result, int *error) {
  if (!strcmp(name, "node2") || !strcmp(name, "localhost"))
    return answer(*name == 'n', entry, result);
  *result = NULL;
  *error = HOST_NOT_FOUND;
  return 0;
}

int gethostbyaddr_r(const void *address, socklen_t length, int family, struct hostent *entry,
                    char *buffer, size_t size, struct hostent **result, int *error) {
  return answer(*(const in_addr_t *)address == htonl(SECOND), entry, result);
}

/* Debian's build looks for its spooling library only where the package would have installed it. */
void *dlopen(const char *path, int flags) {
  const char *name = path ? strstr(path, "libspool") : NULL;
  return NEXT(dlopen)(name ? name : path, flags);
}
