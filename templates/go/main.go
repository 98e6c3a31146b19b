// Each call runs this program, with the request's body on stdin. Its stdout is the answer.
package main

import (
	"fmt"
	"io"
	"log"
	"os"
	"strings"
)

func main() {
	// What goes to stderr goes to the log, which only the app's owner can read.
	fmt.Fprintln(os.Stderr, os.Getenv("REQUEST_METHOD"), os.Getenv("PATH_INFO"))

	body, err := io.ReadAll(os.Stdin)
	if err != nil {
		log.Fatal(err)
	}
	name := strings.TrimSpace(string(body))
	if name == "" {
		name = "world"
	}
	fmt.Printf("Hello, %s!\n", name)
}
