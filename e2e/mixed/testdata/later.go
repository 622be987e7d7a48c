// This program is built inside each release after the first. It serves package peer on
// its standard streams, with the backends that the first lacks.
package main

import (
	"os"

	_ "github.com/dibs/dibs/backend/etcdlock"
	_ "github.com/dibs/dibs/backend/kubelock"
	"github.com/dibs/dibs/e2e/mixed/peer"
	_ "github.com/dibs/dibs/examples/natslock"
)

func main() { peer.Serve(peer.Streams{ReadCloser: os.Stdin, Writer: os.Stdout}) }
