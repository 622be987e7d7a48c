// This program is built inside the first release. It serves package peer on its standard streams.
package main

import (
	"os"

	"github.com/dibs/dibs/e2e/mixed/peer"
)

func main() { peer.Serve(peer.Streams{ReadCloser: os.Stdin, Writer: os.Stdout}) }
