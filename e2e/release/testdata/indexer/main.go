// Command indexer is a user's program for an image with no shell. It says who runs it, and under which lock.
package main

import (
	"fmt"
	"os"
)

func main() { fmt.Printf("%d:%d holds %s\n", os.Getuid(), os.Getgid(), os.Getenv("DIBS_NAME")) }
