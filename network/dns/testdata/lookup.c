// Prints the addresses of a name, one a line, or "unknown".
#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>

int main(int argc, char **argv) {
	struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
	int error = getaddrinfo(argv[1], NULL, &hints, &found);
	if (error) {
		puts(error == EAI_NONAME ? "unknown" : gai_strerror(error));
		return 0;
	}
	for (; found; found = found->ai_next)
		puts(inet_ntoa(((struct sockaddr_in *)found->ai_addr)->sin_addr));
	return 0;
}
