// Package peek gives tests details that the public API does not expose.
package peek

import (
	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/core"
)

// Every suite that imports this package also checks the engine at each step.
func init() { core.CheckInvariants = true }

// ID returns the ID of the lease's claim, as Inspect shows it.
func ID(lease *dibs.Lease) string { return (*core.Lease)(lease).ID() }
