// Each call runs this program, with the request's body on stdin. Its stdout is the answer.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(void) {
    // What goes to stderr goes to the log, which only the app's owner can read.
    const char *method = getenv("REQUEST_METHOD"), *path = getenv("PATH_INFO");
    if (method && path) {
        fprintf(stderr, "%s %s\n", method, path);
    }

    char *line = NULL;
    size_t room = 0;
    const char *name = getline(&line, &room, stdin) > 0 ? strtok(line, "\r\n") : NULL;
    printf("Hello, %s!\n", name ? name : "world");
    free(line);
    return 0;
}
