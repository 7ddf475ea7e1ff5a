/* Preloaded into Grid Engine's programs, which have no setting for their address. It keeps them on
 * loopback, and adds two hosts there. A process runs on the host that ON_HOST names. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define HOSTS 3

/* At 127.0.0.1, 127.0.0.2 and 127.0.0.3. */
static char *names[HOSTS] = {"localhost", "node2", "login"};

static int named(const char *name) {
  for (int host = 0; host < HOSTS; host++)
    if (!strcmp(name, names[host])) return host;
  return -1;
}

static int this_host(void) {
  int host = named(getenv("ON_HOST") ?: "");
  return host < 0 ? 0 : host;
}

static struct sockaddr_in here(in_port_t port) {
  in_addr_t host = htonl(INADDR_LOOPBACK + this_host());
  return (struct sockaddr_in){.sin_family = AF_INET, .sin_port = port, .sin_addr = {host}};
}

int gethostname(char *name, size_t size) {
  strncpy(name, names[this_host()], size);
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

/* All hosts are answered here, so the machine's own table of hosts does not matter. */
static int answer(int host, struct hostent *entry, struct hostent **result) {
  static const char addresses[][4] = {{127, 0, 0, 1}, {127, 0, 0, 2}, {127, 0, 0, 3}};
  static const char *lists[][2] = {{addresses[0]}, {addresses[1]}, {addresses[2]}};
  static char *no_aliases[1];
  *entry = (struct hostent){names[host], no_aliases, AF_INET, 4, (char **)lists[host]};
  *result = entry;
  return 0;
}

int gethostbyname_r(const char *name, struct hostent *entry, char *buffer, size_t size,
                    struct hostent **result, int *error) {
  if (named(name) >= 0) return answer(named(name), entry, result);
  *result = NULL;
  *error = HOST_NOT_FOUND;
  return 0;
}

int gethostbyaddr_r(const void *address, socklen_t length, int family, struct hostent *entry,
                    char *buffer, size_t size, struct hostent **result, int *error) {
  in_addr_t host = ntohl(*(const in_addr_t *)address) - INADDR_LOOPBACK;
  return answer(host < HOSTS ? host : 0, entry, result);
}

/* Debian's build looks for its spooling library only where the package would have installed it. */
void *dlopen(const char *path, int flags) {
  const char *name = path ? strstr(path, "libspool") : NULL;
  return NEXT(dlopen)(name ? name : path, flags);
}
